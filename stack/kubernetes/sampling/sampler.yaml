apiVersion: v1
kind: Service
metadata:
  name: sampler
spec:
  clusterIP: None
  selector: {app: sampler}
  ports:
    - {name: otlp-grpc, port: 4317}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sampler
spec:
  serviceName: sampler
  replicas: 2 # with more, name them all in the Collector's variable SAMPLERS
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: sampler}
  template:
    metadata:
      labels: {app: sampler}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60 # it judges every waiting trace as it stops
      containers:
        - name: sampler
          image: otel/opentelemetry-collector-contrib:0.165.0
          args:
            - --config=/etc/collector/collector-config.yaml
            - --config=/etc/collector/sampler.yaml
          env:
            - {name: GOMEMLIMIT, value: 1600MiB}
            - {name: SAMPLER_WAIT, value: 2m}
            - {name: SAMPLER_PERCENT, value: "10"}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: own-metrics, containerPort: 8888}
          readinessProbe:
            httpGet: {path: /, port: 13133}
          resources:
            requests: {cpu: 500m, memory: 2500Mi}
            limits: {memory: 2500Mi}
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
