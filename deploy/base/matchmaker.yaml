apiVersion: apps/v1
kind: Deployment
metadata:
  name: matchmaker
spec:
  # The queue is in memory, so there is one.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: matchmaker}
  template:
    metadata:
      labels: {app: matchmaker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: matchmaker
          image: drainproof:dev
          args: [matchmaker]
          env:
            - {name: HOST, value: 0.0.0.0}
          ports:
            - {name: queue, containerPort: 7000}
          readinessProbe:
            httpGet: {path: /ready, port: queue}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: matchmaker
spec:
  selector: {app: matchmaker}
  ports:
    - {name: queue, port: 7000, targetPort: queue}
