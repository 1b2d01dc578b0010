# 3,000 players race through a rolling deploy and a scale-in of the reference tier.
# To see it fail, add: --set fleet.local.grace=2s
name: rolling-deploy
load:
  players: 3000
  ramp: 5s
match:
  seats: 3
  length: 10s
bot:
  input_hz: 5
fleet:
  local:
    replicas: 4
    grace: 30s
steps:
  - hold: 5s
  - rollout
  - scale: 2
expect:
  rtt_p99: 100ms
  uptime: 99.9%
