# An upgrade to a new build and a smaller idle pool on Thundernetes, with one match to a server.
# The players run on this machine, which must reach the nodes' game ports.
#
#   kubectl apply -k deploy/thundernetes
#   drainproof run scenarios/thundernetes.yaml --set fleet.kubernetes.context=YOUR-CONTEXT
name: thundernetes
load:
  players: 12
  ramp: 15s
match:
  length: 20s
bot:
  input_hz: 2
fleet:
  kubernetes:
    namespace: drainproof-thundernetes
    workload: gameserverbuild/session-tier
steps:
  - hold: 5s
  - rollout
  - hold: 5s
  - scale: 3
