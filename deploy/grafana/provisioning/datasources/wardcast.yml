apiVersion: 1
datasources:
  - name: Wardcast
    uid: wardcast
    type: prometheus
    access: proxy
    url: http://prometheus:9090
