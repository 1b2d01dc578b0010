# The preStop hook only sleeps. The server knows nothing until SIGTERM, and takes matches
# meanwhile. They survive here because the grace period is long.
# Fails with the finding `late-placement`, and no match is lost.
name: late-placement
load:
  players: 60
  ramp: 2s
match:
  length: 3s
  routing_allowance: 2s
fleet:
  local:
    pre_stop:
      sleep: 4s
steps:
  - rollout
