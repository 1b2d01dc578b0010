# A sound server, killed while it drains because its grace period is shorter than a match.
# Fails with the cause `grace-too-short`.
name: grace-too-short
load:
  players: 60
  ramp: 2s
match:
  length: 5s
fleet:
  local:
    grace: 2s
steps:
  - rollout
