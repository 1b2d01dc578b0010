# The new version passes its readiness probe and lets players in, but never starts a match.
# The old pods drain perfectly.
# Fails with the finding `no-new-match`.
name: no-new-match
load:
  players: 60
  ramp: 2s
match:
  length: 3s
  silence: 3s
fleet:
  local:
    replicas: 2
steps:
  - rollout: {fault: never-starts}
