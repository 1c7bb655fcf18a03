apiVersion: v1
kind: Namespace
metadata:
  name: agent-otel
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Nothing here asks for a login, so other namespaces reach only the Collector's OTLP ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: own-namespace
spec:
  podSelector: {}
  ingress:
    - from:
        - podSelector: {}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: otlp
spec:
  podSelector:
    matchLabels: {app: collector}
  ingress:
    - ports: [{port: 4317}, {port: 4318}]
