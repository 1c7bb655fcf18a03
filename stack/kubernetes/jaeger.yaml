apiVersion: v1
kind: Service
metadata:
  name: jaeger
spec:
  selector: {app: jaeger}
  ports:
    - {name: otlp-http, port: 4318}
    - {name: ui, port: 16686}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: jaeger
spec:
  serviceName: jaeger
  selector:
    matchLabels: {app: jaeger}
  template:
    metadata:
      labels: {app: jaeger}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: jaeger
          image: jaegertracing/jaeger:2.20.0
          args: [--config=/etc/jaeger/jaeger.yaml]
          env:
            - {name: OTEL_TRACES_SAMPLER, value: always_off} # no traces of Jaeger itself
          readinessProbe:
            httpGet: {path: /api/v3/services, port: 16686}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 1Gi}
          volumeMounts:
            - {name: config, mountPath: /etc/jaeger}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: jaeger}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
