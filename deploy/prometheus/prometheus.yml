global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yml]
alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]
scrape_configs:
  - job_name: wardcast
    authorization: {credentials_file: /run/secrets/monitoring_token}
    # A name stands for every replica of its service.
    dns_sd_configs: [{names: [ingest, updater, serving, monitoring], type: A, port: 8000}]
    relabel_configs: [{source_labels: [__meta_dns_name], target_label: service}]
