# Agents send to http://collector.agent-otel:4318.
apiVersion: v1
kind: Service
metadata:
  name: collector
spec:
  selector: {app: collector}
  ports:
    - {name: otlp-grpc, port: 4317}
    - {name: otlp-http, port: 4318}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: collector
spec:
  serviceName: collector
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: collector}
  template:
    metadata:
      labels: {app: collector}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 210
      containers:
        - name: collector
          image: otel/opentelemetry-collector-contrib:0.165.0
          args:
            - --config=/etc/collector/collector-config.yaml
            - --config=/etc/collector/connections.yaml
          env:
            - {name: GOMEMLIMIT, value: 400MiB}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: own-metrics, containerPort: 8888}
            - {name: agent-metrics, containerPort: 8889}
          # No traffic until Prometheus has found the pod, scraped it and run every rule.
          readinessProbe:
            httpGet: {path: /, port: 13133}
            initialDelaySeconds: 180
          # The same wait after the last connection has closed. The kubelet sleeps: the image has no shell.
          lifecycle:
            preStop:
              sleep: {seconds: 180}
          resources:
            requests: {cpu: 500m, memory: 700Mi}
            limits: {memory: 700Mi}
          volumeMounts:
            - {name: config, mountPath: /etc/collector}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: collector}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: collector
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: collector}
