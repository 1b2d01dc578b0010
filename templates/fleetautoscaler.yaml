# The Fleet's template must declare this counter, and the
# server must keep its count:
#   counters:
#     players: {count: 0, capacity: {{ sizing.target_players }}}
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata:
  name: {{ search.workload }}
{%- if let Some(namespace) = search.namespace %}
  namespace: {{ namespace }}
{%- endif %}
spec:
  fleetName: {{ search.workload }}
  policy:
    type: Counter
    counter:
      key: players
      # Free seats for those who arrive while a server starts.
      bufferSize: {{ sizing.buffer_players }}
      minCapacity: {{ sizing.min_replicas.saturating_mul(*sizing.target_players) }}
      maxCapacity: {{ sizing.max_replicas.saturating_mul(*sizing.target_players) }}
  sync:
    type: FixedInterval
    fixedInterval:
      seconds: {{ sizing.reaction_s }}

