# The peak of a live event: 52,000 players, through a rollout of every pod and a scale-in.
# It fits two cores and 20,000 open files a process. The pods that are left after the scale-in
# have room for twice the players.
name: event-peak
load:
  players: 52000
  ramp: 45s
match:
  seats: 3
  length: 60s
bot:
  input_hz: 0.5
fleet:
  local:
    replicas: 10
    capacity: 15000
    grace: 90s
steps:
  - hold: 10s
  - rollout
  - scale: 8
expect:
  rtt_mean: 30ms
  uptime: 99.99%
