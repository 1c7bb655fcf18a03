# The stack on Kubernetes 1.30 or later: kubectl apply --server-side -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: agent-otel

resources:
  - stack/kubernetes/namespace.yaml
  - stack/kubernetes/collector.yaml
  - stack/kubernetes/jaeger.yaml
  - stack/kubernetes/prometheus.yaml
  - stack/kubernetes/alertmanager.yaml
  - stack/kubernetes/grafana.yaml

# To keep only the traces of runs that went wrong, and a share of the rest:
# components: [stack/kubernetes/sampling]

configMapGenerator:
  - name: collector
    files:
      - collector-config.yaml
      - stack/kubernetes/config/connections.yaml
      - stack/sampling/balancer.yaml
      - stack/sampling/sampler.yaml
  - name: jaeger
    files: [stack/jaeger.yaml]
  - name: prometheus
    files: [stack/kubernetes/config/prometheus.yml, alerts/rules.yml]
  - name: dashboards
    files:
      - dashboards/by-label.json
      - dashboards/models-and-cost.json
      - dashboards/overview.json
      - dashboards/runbooks.json
      - dashboards/tools-and-plans.json
  - name: grafana-dashboards
    files: [dashboards/provisioning/dashboards/agent-otel.yml]
  - name: grafana-datasources
    files: [dashboards/provisioning/datasources/agent-otel.yml]

secretGenerator:
  - name: alertmanager # a secret, since receivers hold keys
    files: [alerts/alertmanager.yml, alerts/slack.tmpl]

patches:
  - target: {kind: StatefulSet|Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/enableServiceLinks
        value: false
      - op: add
        path: /spec/template/spec/securityContext
        value:
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          fsGroup: 10001
          seccompProfile: {type: RuntimeDefault}
      - op: add
        path: /spec/template/spec/containers/0/securityContext
        value:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
