global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: disa
    static_configs:
      - targets: ["worker-1:9464", "worker-2:9464", "learner:9464", "sink:9464", "monitor:9464"]
