# The server stops dead on SIGTERM. Its sockets stay open, so no player sees a disconnect.
# Fails with the cause `went-silent`.
name: went-silent
load:
  players: 60
  ramp: 2s
match:
  length: 3s
  silence: 3s
fleet:
  local:
    grace: 6s
    fault: freezes
steps:
  - rollout
