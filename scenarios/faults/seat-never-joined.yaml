# The server counts sockets to tell whether it is empty, and forgets the players who hold a
# ticket and are still on their way.
# Fails with the cause `seat-never-joined`.
name: seat-never-joined
load:
  players: 60
  ramp: 2s
match:
  length: 3s
bot:
  join_delay: 2s
fleet:
  local:
    fault: forgets-reservations
steps:
  - rollout
