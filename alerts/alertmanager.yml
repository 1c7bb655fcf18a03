route:
  receiver: on-call
  group_by: [alertname, job, gen_ai_agent_name]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 4h

receivers:
  # Nobody is notified until you uncomment one of these and fill it in.
  - name: on-call
    # webhook_configs:
    #   - url: YOUR_WEBHOOK_URL

    # slack_configs:
    #   - api_url: YOUR_SLACK_WEBHOOK_URL
    #     send_resolved: true
    #     text: "{{ range .Alerts }}{{ .Annotations.summary }} {{ .Annotations.runbook_url }}\n{{ end }}"

    # pagerduty_configs:
    #   - routing_key: YOUR_INTEGRATION_KEY
    #     severity: "{{ .CommonLabels.severity }}"
    #     description: "{{ (index .Alerts 0).Annotations.summary }}"
