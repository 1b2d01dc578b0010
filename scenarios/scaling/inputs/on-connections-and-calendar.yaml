apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: session-tier
spec:
  scaleTargetRef:
    name: session-tier
  minReplicaCount: 3
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 60
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: sum(game_session_connections unless on(pod) game_session_draining == 1)
        threshold: "150"
    - type: cron
      metadata:
        timezone: Europe/Berlin
        start: 59 17 * * 6
        end: 0 22 * * 6
        desiredReplicas: "8"
