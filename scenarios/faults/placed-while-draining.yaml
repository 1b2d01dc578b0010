# The server turns unready, but the matchmaker can still place matches on it. A sound server
# would be empty in half of this grace period; this one never is.
# Fails with the cause `placed-while-draining`.
name: placed-while-draining
load:
  players: 60
  ramp: 2s
match:
  length: 3s
  routing_allowance: 1s
fleet:
  local:
    grace: 6s
    fault: keeps-accepting
steps:
  - rollout
