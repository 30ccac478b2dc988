apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
nameSuffix: -monitoring
labels:
  - pairs: {app.kubernetes.io/component: monitoring}
    includeSelectors: true
replicas: [{name: wardcast, count: 1}]
