# Players stay for round after round. The server takes no new players once it drains, but goes on
# starting rounds for those that it has, until it is killed.
# Fails with the finding `late-placement`.
name: keeps-rematching
load:
  players: 60
  ramp: 2s
match:
  length: 3s
fleet:
  local:
    grace: 7s
    env: {REMATCH: true}
    fault: keeps-rematching
steps:
  - rollout
