-- Plays match after match on Phoenix Channels. The topics and events are the game's: change them to yours.
--
-- vars.socket: the socket's path ("/socket"). vars.token: sent as the parameter `token`.

local ws = bot.connect((bot.vars.socket or "/socket") .. "/websocket", {
  query = { vsn = "2.0.0", token = bot.vars.token },
})

-- A message is { join_ref, ref, topic, event, payload }. A reply has the ref of its message.
ws:every(25, { NULL, "heartbeat", "phoenix", "heartbeat", {} })
ws:on({ ANY, "heartbeat" })

-- Sends an event, and waits for a reply that says "ok".
local function push(topic, event, payload)
  ws:send { topic, event, topic, event, payload or {} }
  local reply = ws:expect({ ANY, event, topic, "phx_reply" })[5]
  if reply.status ~= "ok" then bot.fail(reply.response.reason or reply.status) end
end

-- Waits for an event, and returns its payload. A channel may end while its socket stays open.
local function receive(topic, event)
  local function named(name) return { ANY, ANY, topic, name } end
  local message = ws:expect(either(named(event), named("phx_close"), named("phx_error")))
  if message[4] ~= event then bot.fail("the channel ended with " .. message[4]) end
  return message[5]
end

push("lobby", "phx_join")

repeat
  push("lobby", "queue")
  bot.queued()
  local id = receive("lobby", "matched").match
  local game = "game:" .. id
  bot.assigned(id)

  push(game, "phx_join")
  receive(game, "start")
  bot.started(ws, id)
  ws:pace {
    send = { game, SEQ_TEXT, game, "input", { seq = SEQ } },
    ack = { ANY, SEQ_TEXT, game, "phx_reply" },
  }

  receive(game, "result")
  ws:send { game, "phx_leave", game, "phx_leave", {} }
until not bot.next_match()
