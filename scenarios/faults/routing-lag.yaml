# Players dial the pods through a Service. Each pod finishes its matches, but stops listening for
# new players as soon as it is told to stop, while the Service still sends them to it.
# Passes with the warning `routing-lag`, and loses some uptime.
name: routing-lag
load:
  players: 60
  ramp: 2s
match:
  length: 3s
bot:
  script: racer
fleet:
  local:
    routing_lag: 2s
    # A lobby and a game server in one pod. The Service routes to the lobby.
    command:
      - sh
      - -c
      - |
        drainproof matchmaker & lobby=$!
        drainproof serve --port 0 --matchmaker-url "ws://$HOST:$PORT" & game=$!
        trap 'kill $game; sleep 0.3; kill $lobby; wait' TERM
        wait
steps:
  - rollout
