# Enough Prometheus for KEDA to query: it scrapes the session pods and keeps an hour.
apiVersion: v1
kind: ConfigMap
metadata:
  name: prometheus
data:
  prometheus.yml: |
    global: {scrape_interval: 2s}
    scrape_configs:
      - job_name: session-tier
        dns_sd_configs:
          - names: [session-tier-pods.drainproof-keda.svc.cluster.local]
            type: A
            port: 7777
            refresh_interval: 2s
        relabel_configs:
          - {source_labels: [__address__], target_label: pod}
---
# Lists every session pod in DNS, the draining ones included.
apiVersion: v1
kind: Service
metadata:
  name: session-tier-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: session-tier}
  ports:
    - {name: metrics, port: 7777}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prometheus
spec:
  replicas: 1
  selector:
    matchLabels: {app: prometheus}
  template:
    metadata:
      labels: {app: prometheus}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: prometheus
          image: prom/prometheus:v2.42.0
          args:
            - --config.file=/etc/prometheus/prometheus.yml
            - --storage.tsdb.path=/data
            - --storage.tsdb.retention.time=1h
          ports:
            - {name: web, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /-/ready, port: web}
            periodSeconds: 2
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/prometheus}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: prometheus}}
        - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: prometheus
spec:
  selector: {app: prometheus}
  ports:
    - {name: web, port: 9090, targetPort: web}
