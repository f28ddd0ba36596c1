# Prometheus beside the daemon. With workers, list each one's port.
global:
  scrape_interval: 15s

rule_files:
  - prometheus-alerts.yml

scrape_configs:
  - job_name: fpstream
    static_configs:
      - targets: ["127.0.0.1:8080"]
    # Where the daemon has a token: a copy of it that Prometheus can read.
    # authorization:
    #   credentials_file: fpstream-token
