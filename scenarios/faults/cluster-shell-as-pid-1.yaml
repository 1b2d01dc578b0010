# A shell starts the server and stays as PID 1, so SIGTERM never reaches it. The server takes new
# matches until it is killed. Fails with drain-never-began.
#
#   kubectl apply -k deploy/faults/shell-as-pid-1
#   drainproof run scenarios/faults/cluster-shell-as-pid-1.yaml --set fleet.kubernetes.context=YOUR-CONTEXT
name: cluster-shell-as-pid-1
load:
  players: 60
  ramp: 4s
match:
  length: 4s
bot:
  url: ws://matchmaker:7000/queue
fleet:
  kubernetes:
    namespace: drainproof-shell-as-pid-1
    workload: deployment/session-tier
    workers:
      count: 1
      image: drainproof:dev
steps:
  - scale: 1
