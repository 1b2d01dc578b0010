# The server drains, but closes one seat of each match before that seat's result is written.
# Fails with the cause `no-result`.
name: no-result
load:
  players: 60
  ramp: 2s
match:
  length: 3s
fleet:
  local:
    fault: drops-results
steps:
  - rollout
