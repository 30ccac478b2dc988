apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
nameSuffix: -updater
labels:
  - pairs: {app.kubernetes.io/component: updater}
    includeSelectors: true
