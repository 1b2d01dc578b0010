apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ search.workload }}
{%- if let Some(namespace) = search.namespace %}
  namespace: {{ namespace }}
{%- endif %}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: {{ search.kind }}
    name: {{ search.workload }}
  minReplicas: {{ sizing.min_replicas }}
  maxReplicas: {{ sizing.max_replicas }}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: {{ window_s }}
  metrics:
    # An HPA leaves draining pods out of a Pods metric.
    - type: Pods
      pods:
        # Put in your own gauge of players. It needs a
        # metrics adapter, such as prometheus-adapter.
        metric:
          name: game_session_connections
        target:
          type: AverageValue
          averageValue: "{{ sizing.target_players }}"

