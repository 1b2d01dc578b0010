// boardgame.io target: two players take turns to count. It never drains. Settings: see ../README.md.
const { RedisPubSub } = require("@boardgame.io/redis-pubsub");
const { PostgresStore } = require("bgio-postgres");
const { Server, SocketIO } = require("boardgame.io/server");
const redis = require("redis");

const { HOST = "127.0.0.1", PORT = "21000", MOVES = "20", DB_PORT, REDIS_PORT } = process.env;

const game = {
  name: "count",
  setup: () => ({ count: 0 }),
  turn: { maxMoves: 1 },
  moves: { add: ({ G }) => void G.count++ },
  endIf: ({ G, ctx }) => (G.count >= +MOVES ? { winner: ctx.currentPlayer } : undefined),
};

const db = new PostgresStore(`postgres://game@${HOST}:${DB_PORT}/postgres`, { logging: false });
const client = () => redis.createClient(+REDIS_PORT, HOST);

async function serve() {
  const transport = new SocketIO({ pubSub: new RedisPubSub(client(), client()) });
  const server = Server({ games: [game], db, transport, origins: [] });
  server.router.get("/ready", (ctx) => (ctx.status = 200));
  const servers = await server.run({ port: { host: HOST, port: +PORT } });
  // A move is announced before it is stored, so the last ones need a moment.
  process.on("SIGTERM", () => {
    server.app._io.close();
    server.kill(servers);
    setTimeout(process.exit, 1000);
  });
}

if (process.argv[2] === "migrate") db.connect().then(() => db.sequelize.close());
else serve();
