apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: session-tier
spec:
  scaleTargetRef: {name: session-tier}
  minReplicaCount: 2
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Short, so that a test sees a scale-in soon. The default of 300 suits production better.
        scaleDown: {stabilizationWindowSeconds: 30}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.drainproof-keda.svc:9090
        # A draining pod is not a replica, so its players must not count as demand either.
        query: sum(game_session_connections unless on(pod) game_session_draining == 1)
        # Players a pod.
        threshold: "100"
        # A lost scrape must not read as an empty tier.
        ignoreNullValues: "false"
