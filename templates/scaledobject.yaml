apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ search.workload }}
{%- if let Some(namespace) = search.namespace %}
  namespace: {{ namespace }}
{%- endif %}
spec:
  scaleTargetRef:
    kind: {{ search.kind }}
    name: {{ search.workload }}
  minReplicaCount: {{ sizing.min_replicas }}
  # KEDA's default is 100, whatever the load.
  maxReplicaCount: {{ sizing.max_replicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          # This holds scale-in back. cooldownPeriod does not.
          stabilizationWindowSeconds: {{ window_s }}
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
        threshold: "{{ sizing.target_players }}"
        # Or a lost scrape reads as 0, and scales in.
        ignoreNullValues: "false"

