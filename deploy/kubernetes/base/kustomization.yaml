# What the four services share.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [service.yaml]
labels:
  - pairs: {app.kubernetes.io/name: wardcast}
    includeSelectors: true
