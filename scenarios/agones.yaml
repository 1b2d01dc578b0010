# A rollout and a scale-in of an Agones Fleet whose servers hold four matches each.
# The players run on this machine, which must reach the nodes' game ports.
#
#   kubectl apply -k deploy/agones
#   drainproof run scenarios/agones.yaml --set fleet.kubernetes.context=YOUR-CONTEXT
name: agones
load:
  players: 24
  ramp: 8s
match:
  length: 10s
bot:
  input_hz: 2
fleet:
  kubernetes:
    namespace: drainproof-agones
    workload: fleet/session-tier
    allocation:
      counter: rooms
      list: players
      labels: {agones.dev/sdk-accepting: "true"}
steps:
  - hold: 5s
  - rollout
  - hold: 5s
  - scale: 4
