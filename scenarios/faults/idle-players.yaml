# Players stay for round after round. Once it drains the server starts no more, but it waits for
# those players to leave, so every deploy takes the whole grace period.
# Passes with the warning `idle-players`.
name: idle-players
load:
  players: 60
  ramp: 2s
match:
  length: 3s
fleet:
  local:
    grace: 7s
    env: {REMATCH: true}
    fault: holds-idle-players
steps:
  - rollout
