# The peak of a live event: 52,000 players, through a rollout of every pod and a scale-in.
# It fits two cores and 20,000 open files a process. The pods that are left after the scale-in
# have room for twice the players.
name: event-peak
load:
  players: 52000
  ramp: 70s
match:
  seats: 3
  length: 100s
bot:
  input_hz: 0.5
fleet:
  local:
    replicas: 7
    capacity: 19000
    grace: 150s
    env:
      # Every input is acknowledged at once. Two cores have room for few state frames besides.
      STATE_HZ: 0.05
steps:
  - hold: 5s
  - rollout
  - scale: 6
expect:
  rtt_mean: 30ms
  uptime: 99.99%
