# Wardcast's four services. Kafka, PostgreSQL, Redis and the Secret `wardcast` are yours: see docs/operating/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: wardcast
resources: [ingest, updater, serving, monitoring, network-policy.yaml]
images:
  - {name: wardcast, newName: wardcast, newTag: 0.1.0}
configMapGenerator:
  - name: wardcast-settings
    literals: [WARDCAST_MODEL=icu-sepsis, WARDCAST_CLOCK=wall]
