# On SIGTERM the server closes every socket politely and exits with 0, as most frameworks do
# unless told otherwise.
# Fails with the cause `exited-early`.
name: exited-early
load:
  players: 60
  ramp: 2s
match:
  length: 3s
fleet:
  local:
    fault: exits-early
steps:
  - rollout
