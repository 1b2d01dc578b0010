# The server finishes its matches and then sits empty until it is killed, so every deploy takes
# the whole grace period.
# Passes with the warning `drain-never-ends`.
name: drain-never-ends
load:
  players: 60
  ramp: 2s
match:
  length: 3s
fleet:
  local:
    grace: 7s
    fault: never-exits
steps:
  - rollout
