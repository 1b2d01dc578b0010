# The smallest useful run: a few players, and one rollout of two pods.
name: smoke
load:
  players: 60
  ramp: 1s
match:
  length: 3s
steps:
  - rollout
