apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: session-tier
  namespace: ceiling
spec:
  scaleTargetRef:
    kind: Deployment
    name: session-tier
  minReplicaCount: 2
  # KEDA's default is 100, whatever the load.
  maxReplicaCount: 26
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          # This holds scale-in back. cooldownPeriod does not.
          stabilizationWindowSeconds: 300
  triggers:
    - type: prometheus
      metadata:
        # Put in your own address and metric names.
        serverAddress: http://prometheus.monitoring.svc:9090
        # Draining pods must not count as demand.
        query: >-
          sum(game_session_connections
          unless on(pod) game_session_draining == 1)
        # Players for each pod: a count, not a percentage.
        threshold: "193"
        # Or a lost scrape reads as 0, and scales in.
        ignoreNullValues: "false"
