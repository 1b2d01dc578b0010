// Three-player matches on `ws`, with every message compressed. It seats no one who declines that.

import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { WebSocketServer } from "ws";

const { HOST = "127.0.0.1", PORT = 21000, MATCH_MS = 10000, SHUTDOWN, TRUTH_FILE = "/dev/null" } = process.env;
let lobby = [], count = 0, live = 0, draining = false;

const send = (socket, message) => socket.send(JSON.stringify(message));
const log = (match, event, players) =>
  appendFileSync(TRUTH_FILE, JSON.stringify({ ts: Date.now() / 1000, port: +PORT, match, event, players }) + "\n");
const exitIfDrained = () => draining && live === 0 && setTimeout(() => process.exit(0), 300);

function start(players) {
  const match = `${PORT}-${++count}`;
  live++;
  log(match, "started", players.length);
  players.forEach((socket) => send(socket, { type: "start", match }));
  setTimeout(() => {
    players.forEach((socket) => send(socket, { type: "result" }));
    log(match, "finished", players.filter((socket) => socket.readyState === socket.OPEN).length);
    live--;
    exitIfDrained();
  }, +MATCH_MS);
}

const server = createServer((_, response) => response.writeHead(draining ? 503 : 200).end());
const perMessageDeflate = { threshold: 0, clientMaxWindowBits: 10 };
new WebSocketServer({ server, perMessageDeflate }).on("connection", (socket) => {
  let joined = false;
  socket.on("close", () => (lobby = lobby.filter((other) => other !== socket)));
  socket.on("message", (data) => {
    const { type, seq } = JSON.parse(data);
    if (type === "input") return send(socket, { type: "ack", seq });
    if (!socket.extensions || (draining && (!joined || lobby.includes(socket)))) return send(socket, { type: "bye" });
    if (joined) return;
    joined = true;
    if (lobby.push(socket) === 3) start(lobby.splice(0));
  });
});
server.listen(+PORT, HOST);

if (SHUTDOWN === "drain") {
  process.on("SIGTERM", () => {
    draining = true;
    exitIfDrained();
  });
}
