# On SIGTERM the server declares a winner in every match and exits with 0. Every player gets a
# result, so a check for results alone would pass.
# Fails with the cause `cut-short`.
name: cut-short
load:
  players: 60
  ramp: 2s
match:
  length: 3s
fleet:
  local:
    fault: force-ends
steps:
  - rollout
