# Players rise fivefold. KEDA reads their connections and keeps each pod half full, so nobody
# waits. Then they leave, and its own scale-in is judged. Set this beside scaling/spike-on-cpu.
name: spike-on-connections
load:
  players: 300
  ramp: 3s
match:
  length: 6s
bot:
  input_hz: 1
fleet:
  local:
    manifests: [inputs/session-tier.yaml, inputs/on-connections.yaml]
    capacity: 300
    startup_delay: 2s
autoscaler:
  speedup: 5             # the HPA's 15 s between syncs pass in 3 s
steps:
  - load: {to: 1500, over: 24s}
  - hold: 6s
  - load: 450
  - await: scale-in
expect:
  time_to_match_p95: 1s
