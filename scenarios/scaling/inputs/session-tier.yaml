apiVersion: apps/v1
kind: Deployment
metadata:
  name: session-tier
spec:
  selector:
    matchLabels: {app: session-tier}
  template:
    metadata:
      labels: {app: session-tier}
    spec:
      terminationGracePeriodSeconds: 420
      containers:
        - name: game
          image: drainproof
          args: [serve]
          ports:
            - {name: game, containerPort: 7777}
          resources:
            requests: {cpu: "1"}
          readinessProbe:
            httpGet: {path: /ready, port: game}
            periodSeconds: 1
          livenessProbe:
            httpGet: {path: /healthz, port: game}
