# A sound server behind a slow load balancer. Its preStop sleep counts against the grace period,
# and leaves only just enough for the last match.
# Passes with the warning `thin-margin`.
name: thin-margin
load:
  players: 90
  ramp: 2s
match:
  length: 2s
  routing_allowance: 10s
fleet:
  local:
    grace: 11s
    pre_stop:
      sleep: 8s
steps:
  - rollout
