# How many players one pod of the reference server holds: drainproof ceiling one-pod
name: one-pod
load:
  players: 1500 # where the search starts
bot:
  input_hz: 20
fleet:
  local:
    replicas: 1
expect:
  rtt_p99: 100ms
