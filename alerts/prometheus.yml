global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # Agents that send OTLP to the Collector.
  - job_name: agents
    # Keeps each process's own job (its service name) and instance, which the rules rely on.
    honor_labels: true
    static_configs:
      - targets: ["collector:8889"]

  # The Collector's own health.
  - job_name: otel-collector
    static_configs:
      - targets: ["collector:8888"]

  # For an agent started with setup(prometheus_port=9464), add a job named after its service:
  # - job_name: support
  #   static_configs:
  #     - targets: ["support:9464"]
