apiVersion: 1
providers:
  - name: Wardcast
    folder: Wardcast
    type: file
    options: {path: /dashboards}
