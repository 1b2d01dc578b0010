# The server never hears SIGTERM, as under a shell that does not `exec` it. It takes matches
# until it is killed.
# Fails with the cause `drain-never-began`.
name: drain-never-began
load:
  players: 60
  ramp: 2s
match:
  length: 3s
fleet:
  local:
    grace: 4s
    fault: ignores-sigterm
steps:
  - rollout
