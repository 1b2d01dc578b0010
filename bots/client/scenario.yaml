# yaml-language-server: $schema=types/scenario.schema.json
name: client
load:
  players: 12
  ramp: 2s
match:
  seats: 3
  length: 5s  # the longest that a match lasts
bot:
  # Your client. It connects to $DRAINPROOF_URL, and prints events as client.py does.
  command: [python3, client.py]
  # For a server that is running already, give its URL and remove `fleet` and the rollout.
  # url: udp://game.example.com:7777
fleet:
  local:
    # Your server. It must listen on $PORT. Add `env: {SHUTDOWN: default}` to see this one fail.
    command: [python3, server.py]
    protocol: udp
    replicas: 2
    grace: 30s  # as terminationGracePeriodSeconds
steps:
  - hold: 3s
  - rollout
expect:
  rtt_p99: 250ms
