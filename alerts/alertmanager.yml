templates: [slack.tmpl]

route:
  receiver: on-call
  group_by: [alertname, job, deployment_environment_name, gen_ai_agent_name]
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
    #     title: '{{ template "agent_otel.slack.title" . }}'
    #     title_link: '{{ (index .Alerts 0).Annotations.traces_url }}'
    #     text: '{{ template "agent_otel.slack.text" . }}'
    #     fallback: '{{ template "agent_otel.slack.title" . }}'

    # pagerduty_configs:
    #   - routing_key: YOUR_INTEGRATION_KEY
    #     severity: "{{ .CommonLabels.severity }}"
    #     description: "{{ (index .Alerts 0).Annotations.summary }}"
    #     links:
    #       - {text: Traces, href: "{{ (index .Alerts 0).Annotations.traces_url }}"}
    #       - {text: Dashboard, href: "{{ (index .Alerts 0).Annotations.dashboard_url }}"}
    #       - {text: Runbook, href: "{{ (index .Alerts 0).Annotations.runbook_url }}"}
