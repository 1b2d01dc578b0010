# For `drainproof forecast`: an invented launch of a million players over six hours, on pods that
# take 90 s to start. It says how many wait, and what would have kept them from it.
name: launch-day
match:
  length: 5m
fleet:
  local:
    manifests: [inputs/session-tier.yaml, inputs/launch-day.yaml]
forecast:
  curve: inputs/launch-day.csv
  ceiling: 1000
  startup: 90s
expect:
  refusals: 0
