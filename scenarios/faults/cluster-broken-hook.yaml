# The preStop hook names a program that is not in the image, so SIGTERM comes at once, to a server
# that does not wait for its matches. Fails with hook-failed.
#
#   kubectl apply -k deploy/faults/broken-hook
#   drainproof run scenarios/faults/cluster-broken-hook.yaml --set fleet.kubernetes.context=YOUR-CONTEXT
name: cluster-broken-hook
load:
  players: 60
  ramp: 4s
match:
  length: 4s
bot:
  url: ws://matchmaker:7000/queue
fleet:
  kubernetes:
    namespace: drainproof-broken-hook
    workload: deployment/session-tier
    workers:
      count: 1
      image: drainproof:dev
steps:
  - scale: 1
