apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
nameSuffix: -serving
labels:
  - pairs: {app.kubernetes.io/component: serving}
    includeSelectors: true
