# An event opens at 18:00 and everyone comes at once. A cron trigger raised the floor a minute
# before, so the pods are there. Set this beside scaling/no-pre-warm.
name: pre-warm
load:
  players: 300
  ramp: 3s
match:
  length: 6s
bot:
  input_hz: 1
fleet:
  local:
    manifests: [inputs/session-tier.yaml, inputs/on-connections-and-calendar.yaml]
    capacity: 300
    startup_delay: 2s
autoscaler:
  speedup: 5             # the HPA's 15 s between syncs pass in 3 s
  date: 2027-03-06T17:58:30+01:00
steps:
  - hold: 15s            # until 18:00 on the autoscaler's calendar
  - load: {to: 2100, over: 1s}
  - hold: 14s
expect:
  time_to_match_p95: 1s
