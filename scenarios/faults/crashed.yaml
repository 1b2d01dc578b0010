# The server aborts in mid-match, with nobody having told it to stop.
# Fails with the cause `crashed`.
name: crashed
load:
  players: 60
  ramp: 2s
match:
  length: 3s
fleet:
  local:
    fault: crashes
steps:
  - hold: 2s
