# alerts/prometheus.yml, with each Collector as a target of its own. Pods are found whether or not
# they are ready, so one is scraped before it gets traffic and after it has lost it.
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
  - job_name: agents
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        namespaces: {own_namespace: true}
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: agent-metrics
        action: keep

  - job_name: otel-collector
    kubernetes_sd_configs:
      - role: pod
        namespaces: {own_namespace: true}
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: own-metrics
        action: keep
