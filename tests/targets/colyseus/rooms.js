// Rooms that speak through their schema state.
import { Room } from "@colyseus/core";
import * as Schema from "@colyseus/schema";

const { StateView, ArraySchema, t } = Schema;
// 0.18 has a builder for each kind of field.
export const schema = (fields, parent = Schema) => (parent.extend ?? parent.extends ?? parent.schema).call(parent,
  Object.fromEntries(Object.entries(fields).map(([name, type]) => [name, typeof type === "string" ? t?.[type]() ?? type : type])));
const many = (kind, of) => t?.[kind](of) ?? { [kind]: of };

const Card = schema({ id: "string", color: "string", value: "string" });
const Player = schema({ sessionId: "string", hand: t?.array(Card).view() ?? { array: Card, view: true } });
const Table = schema({
  players: many("map", Player), discardPile: many("array", Card), activeColor: "string",
  currentPlayer: "number", pendingDraw: "number", winner: "number", phase: "string",
});

// Three players shed cards, round after round. Each sees only their own hand, and no message is sent.
export class Cards extends Room {
  maxClients = 3;
  dealt = 0;

  onCreate(options) {
    this.options = options;
    this.state = new Table({ phase: "waiting", winner: -1, pendingDraw: 0 });
    this.onMessage("play_card", (client, { cardId }) => this.play(client, cardId));
    this.onMessage("restart", () => this.clock.setTimeout(() => this.deal(), 200));
  }

  onJoin(client) {
    const player = new Player({ sessionId: client.sessionId });
    this.state.players.set(["0", "1", "2"].find((seat) => !this.state.players.has(seat)), player);
    client.view = new StateView();
    client.view.add(player);
    this.deal();
  }

  onLeave(client) {
    if (this.state.phase === "playing") return void this.disconnect();
    this.state.players.forEach((it, seat) => it.sessionId === client.sessionId && this.state.players.delete(seat));
  }

  card() {
    const n = this.dealt++;
    return new Card({ id: `${n}`, color: ["red", "blue"][n % 2], value: `${n % 3}` });
  }

  draw(player) {
    const card = this.card();
    player.hand.push(card);
    this.clients.getById(player.sessionId).view.add(card);
  }

  deal() {
    const { state } = this;
    if (state.phase === "playing" || state.players.size < 3 || this.draining) return;
    state.discardPile.clear();
    state.discardPile.push(this.card());
    state.players.forEach((player) => {
      while (player.hand.length < 6) this.draw(player);
    });
    Object.assign(state, { phase: "playing", winner: -1, activeColor: state.discardPile[0].color });
    this.options.truth(this.roomId, "started", 3);
    this.turn(0);
  }

  fits(card) {
    return card.color === this.state.activeColor || card.value === this.state.discardPile.at(-1).value;
  }

  turn(seat) {
    const player = this.state.players.get(`${(this.state.currentPlayer = seat)}`);
    while (!player.hand.some((card) => this.fits(card))) this.draw(player);
  }

  // There is no timer: a round ends only if its players can read their hands.
  play(client, id) {
    const { state } = this, { sessionId, hand } = state.players.get(`${state.currentPlayer}`);
    const at = hand.findIndex((card) => card.id === id);
    if (state.phase !== "playing" || sessionId !== client.sessionId || at < 0 || !this.fits(hand[at])) return;
    state.discardPile.push(hand.splice(at, 1)[0].clone());
    state.activeColor = state.discardPile.at(-1).color;
    if (hand.length > 0) return this.turn((state.currentPlayer + 1) % 3);
    Object.assign(state, { phase: "finished", winner: state.currentPlayer });
    this.broadcastPatch();
    this.options.truth(this.roomId, "finished", this.clients.length);
    if (this.draining) this.disconnect();
  }

  onBeforeShutdown() {
    this.draining = true;
    if (!this.options.drains || this.state.phase !== "playing") super.onBeforeShutdown();
  }
}

const NUMBERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64", "number"];
const Item = schema({ n: "number", tags: many("array", "string") });
const Gem = schema({ shine: "boolean" }, Item);
const World = schema({
  ...Object.fromEntries(NUMBERS.map((type) => [type, type])),
  ...(t?.quantized && { angle: t.quantized({ min: 0, max: 255, bits: 8 }) }),
  text: "string", held: Item, items: many("array", Item), named: many("map", Item),
  scores: many("map", "number"), path: many("array", "number"), bag: many("collection", Item),
});

// Changes its state at random, and follows each patch with what the state should then be.
export class Churn extends Room {
  onCreate({ seed }) {
    const below = (n) => (seed = (seed * 48271) % 2147483647) % n;
    const pick = (list) => list[below(list.length)];
    const item = () => (below(3) ? new Item({ n: below(1e6) - 500 }) : new Gem({ n: 0.5, shine: !below(2) }));
    const state = (this.state = new World());
    // Those behind `t` are for 0.18: the older versions' own clients get them wrong.
    const changes = [
      () => (state[pick(NUMBERS)] = below(128)),
      () => (state.int32 = state.int64 = state.number = -below(1e6)),
      () => state.constructor[Symbol.metadata].angle && (state.angle = below(256)),
      () => (state.text = "é".repeat(below(200))),
      () => (state.held = pick([item(), undefined, state.named.get("k0")])),
      () => state.items.push(item(), item()),
      () => t && state.items.unshift(item()),
      () => state.items.length && state.items.splice(below(state.items.length), 1),
      () => state.items.length && (state.items[below(state.items.length)] = item()),
      () => state.items.length && pick(state.items).tags.push(`t${below(9)}`),
      () => state.items[pick(["pop", "shift", "reverse", "clear"])](),
      () => state.named.set(`k${below(4)}`, item()),
      () => state.named.has("k1") && state.named.delete("k1"),
      () => state.named.forEach((it) => it.n++),
      () => (below(9) ? state.scores.set(`s${below(200)}`, below(9)) : state.scores.clear()),
      () => state.path.push(below(3), below(3)),
      () => state.path[pick(["pop", "shift"])](),
      () => (state.path = new ArraySchema(below(9))),
      () => t && state.bag.add(item()),
      () => state.bag.size && state.bag.delete(state.bag.toArray()[0]),
    ];
    for (let n = 0; n < 5; n++) changes[5]();
    this.onMessage(300, (client) => {
      pick(changes)();
      this.broadcastPatch();
      client.send(301, JSON.stringify(state));
    });
  }
}
