# Only namespaces labelled wardcast-client=true can reach the services.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: wardcast
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: wardcast}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {wardcast-client: "true"}
      ports: [{port: http}]
