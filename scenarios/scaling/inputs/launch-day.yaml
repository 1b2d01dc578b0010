apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: session-tier
spec:
  scaleTargetRef:
    name: session-tier
  minReplicaCount: 20
  maxReplicaCount: 2000
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 300
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: sum(game_session_connections unless on(pod) game_session_draining == 1)
        threshold: "700"
