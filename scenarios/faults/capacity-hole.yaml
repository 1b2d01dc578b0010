# The rollout may take away two pods of three before their slow replacements are ready, and the
# third has no room for everyone. Players wait in the queue.
# Passes with the warning `capacity-hole`.
name: capacity-hole
load:
  players: 60
  ramp: 2s
match:
  length: 3s
fleet:
  local:
    replicas: 3
    capacity: 24
    max_surge: 0
    max_unavailable: 2
    startup_delay: 5s
steps:
  - hold: 2s
  - rollout
