# The Fleet's template must declare this counter, and the
# server must keep its count:
#   counters:
#     players: {count: 0, capacity: 193}
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata:
  name: session-tier
  namespace: ceiling
spec:
  fleetName: session-tier
  policy:
    type: Counter
    counter:
      key: players
      # Free seats for those who arrive while a server starts.
      bufferSize: 288
      minCapacity: 386
      maxCapacity: 5018
  sync:
    type: FixedInterval
    fixedInterval:
      seconds: 30
