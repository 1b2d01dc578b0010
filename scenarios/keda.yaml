# KEDA scales the reference tier out under load and in again as players leave. Then a rollout, and a
# scale-in by hand, for which KEDA is paused.
#
#   kubectl apply -k deploy/keda
#   drainproof run scenarios/keda.yaml --set fleet.kubernetes.context=YOUR-CONTEXT
name: keda
load:
  players: 150
  ramp: 5s
match:
  length: 10s
bot:
  url: ws://matchmaker:7000/queue
  input_hz: 1
fleet:
  kubernetes:
    namespace: drainproof-keda
    workload: deployment/session-tier
    workers:
      count: 1
      image: drainproof:dev
steps:
  - load: 480
  - hold: 40s
  - load: 270
  - await: scale-in
  - rollout
  - scale: 2
