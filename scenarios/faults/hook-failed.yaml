# The server dies on SIGTERM, and relies on a preStop hook to wait for its matches. The hook
# names a program that is not there, so SIGTERM comes at once.
# Fails with the cause `hook-failed`.
name: hook-failed
load:
  players: 60
  ramp: 2s
match:
  length: 3s
fleet:
  local:
    fault: exits-early
    pre_stop:
      # With [drainproof, drain, --stop-accepting, --wait-for-empty], the run passes.
      exec: [/app/wait-for-matches]
steps:
  - rollout
