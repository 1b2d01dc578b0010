# The spike of scaling/spike-on-connections, under an HPA that reads CPU. The pods run out of seats
# long before they run out of CPU, so it never scales out, and this fails on time to match.
name: spike-on-cpu
load:
  players: 300
  ramp: 3s
match:
  length: 6s
bot:
  input_hz: 1
fleet:
  local:
    manifests: [inputs/session-tier.yaml, inputs/on-cpu.yaml]
    capacity: 300
    startup_delay: 2s
autoscaler:
  speedup: 5             # the HPA's 15 s between syncs pass in 3 s
forecast:
  cpu: 0.05              # cores that a full pod uses
steps:
  - load: {to: 1500, over: 24s}
  - hold: 6s
expect:
  time_to_match_p95: 1s
