# benches/arena/compare plays this over each transport.
name: arena
load: {players: 20004, ramp: 15s}
match: {seats: 3, length: 34s}
bot: {script: bot.lua, input_hz: 1}
fleet:
  local:
    protocol: udp
    command: [../../target/release/examples/arena, udp]
    env: {MATCH_MS: 30000}
    readiness: {tcp: true}
    replicas: 4
    grace: 45s
steps:
  - hold: 5s
  - rollout
