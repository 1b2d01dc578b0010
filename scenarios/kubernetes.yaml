# A rollout and a scale-in of the reference tier on a cluster, with the players in pods.
#
#   kubectl apply -k deploy
#   drainproof run scenarios/kubernetes.yaml --set fleet.kubernetes.context=YOUR-CONTEXT
name: kubernetes
load:
  players: 900
  ramp: 10s
match:
  length: 10s
bot:
  url: ws://matchmaker:7000/queue
  input_hz: 2
fleet:
  kubernetes:
    namespace: drainproof
    workload: deployment/session-tier
    workers:
      count: 3
      image: drainproof:dev
steps:
  - hold: 5s
  - rollout
  - hold: 5s
  - scale: 2
expect:
  uptime: 99.9%
