# No Service stands in front: the matchmaker gives each player the address of one pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: session-tier
spec:
  replicas: 4
  strategy:
    # A draining pod takes no new match, so its replacement has to be ready first.
    rollingUpdate: {maxSurge: 50%, maxUnavailable: 0}
  selector:
    matchLabels: {app: session-tier}
  template:
    metadata:
      labels: {app: session-tier}
    spec:
      # The longest match, plus the time that a ticket stays valid, plus a margin. The hook's time counts against it.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: session-tier}
      containers:
        - name: server
          image: drainproof:dev
          args: [serve]
          env:
            - {name: HOST, value: 0.0.0.0}
            - {name: MATCHMAKER_URL, value: "ws://matchmaker:7000"}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: game, containerPort: 7777}
          lifecycle:
            preStop:
              # Returns when the last match has ended. Only then does SIGTERM come.
              exec:
                command: [drainproof, drain, --stop-accepting, --wait-for-empty]
          readinessProbe:
            httpGet: {path: /ready, port: game}
            periodSeconds: 2
            timeoutSeconds: 2
          # A restart loses every match on the pod, so this one is slow to give up.
          livenessProbe:
            httpGet: {path: /healthz, port: game}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: session-tier
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: session-tier}
