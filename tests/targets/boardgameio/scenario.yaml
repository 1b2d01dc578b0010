# boardgame.io keeps its matches in Postgres, so they outlive their pods. Postgres does not run as root.
name: boardgameio
load: {players: 12, ramp: 1s}
match: {seats: 2, length: 15s}
bot: {script: bot.lua, input_hz: 4}
fleet:
  local:
    command: [node, server.js]
    grace: 5s
    services:
      - name: redis
        command: [redis-server, --bind, $(HOST), --port, $(PORT), --dir, $(SERVICE_DIR), --save, ""]
      - name: db
        command: [sh, -c, 'initdb -N -U game $SERVICE_DIR && exec postgres -F -D $SERVICE_DIR -k "" -h $HOST -p $PORT']
        readiness: {exec: [pg_isready, -h, $(HOST), -p, $(PORT)]}
        setup: [node, server.js, migrate]
steps:
  - rollout
  - hold: 3s
  - run: |
      psql -At -h 127.0.0.1 -p $DB_PORT -U game postgres -o $DRAINPROOF_OUT/saved.txt \
        -c "select id from \"Games\" where state->'ctx'->'gameover' is not null" &&
      ! grep -vxFf $DRAINPROOF_OUT/saved.txt $DRAINPROOF_MATCHES
expect:
  measures:
    move: {p95: 500ms}
