apiVersion: 1

providers:
  - name: agent-otel
    type: file
    folder: Agents
    options:
      path: /etc/dashboards
