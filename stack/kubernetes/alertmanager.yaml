apiVersion: v1
kind: Service
metadata:
  name: alertmanager
spec:
  selector: {app: alertmanager}
  ports:
    - {name: http, port: 9093}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: alertmanager
spec:
  serviceName: alertmanager
  selector:
    matchLabels: {app: alertmanager}
  template:
    metadata:
      labels: {app: alertmanager}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: alertmanager
          image: prom/alertmanager:v0.35.0
          args:
            - --config.file=/etc/alerts/alertmanager.yml
            - --storage.path=/alertmanager
            - --web.external-url=http://localhost:9093
            - --cluster.listen-address=
          readinessProbe:
            httpGet: {path: /-/ready, port: 9093}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          volumeMounts:
            - {name: config, mountPath: /etc/alerts}
            - {name: data, mountPath: /alertmanager}
      volumes:
        - name: config
          secret: {secretName: alertmanager}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
