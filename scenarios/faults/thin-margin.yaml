# A sound server whose grace period only just covers a match.
# Passes with the warning `thin-margin`.
name: thin-margin
load:
  players: 90
  ramp: 2s
match:
  length: 5s
fleet:
  local:
    grace: 5300ms
steps:
  - rollout
