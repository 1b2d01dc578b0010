-- Plays match after match on a Socket.IO 4 server. The event names are the game's: change them to yours.
--
-- vars.token: sent as `auth.token`. vars.namespace: such as /game.

local ns = bot.vars.namespace and bot.vars.namespace ~= "/" and bot.vars.namespace .. "," or ""
local EVENT, WITH_BYTES, ACK, KICKED = "42" .. ns, "45" .. SEQ .. "-" .. ns, "43" .. ns, "41" .. ns

local ws = bot.connect("/socket.io/", { query = { EIO = 4, transport = "websocket" } })

local function emit(...)
  ws:send(EVENT .. json { ... })
end

-- Waits for an event, with or without an id and attachments, and returns its first argument.
-- A server that sends the player away has failed it, unless that is after a match.
local function receive(name, after_a_match)
  local body = json { name }
  local event, raw = ws:expect(either(
    EVENT .. body, EVENT .. SEQ .. body, WITH_BYTES .. body, WITH_BYTES .. SEQ .. body, KICKED))
  if not raw:find("^41") then return event[2] or true end
  if not after_a_match then bot.fail("disconnected by the server before the event " .. name) end
end

-- The heartbeat. A string pattern fits any message that begins with it.
ws:on("2", "3")

-- An event that has an id asks to be acknowledged.
ws:on(either(EVENT .. SEQ, WITH_BYTES .. SEQ), function(_, raw)
  ws:send(ACK .. raw:sub(3):match("(%d+)%[") .. "[]")
end)

-- A refusal comes after the upgrade, and leaves the socket open.
ws:on("44" .. ns .. json {}, function(refusal) bot.fail(refusal.message) end)

ws:expect("0" .. json {})
ws:send("40" .. ns .. json { token = bot.vars.token })
ws:expect("40")

local played = false
repeat
  emit("queue")
  bot.queued()
  local start = receive("start", played)
  if not start then return end
  bot.started(ws, start.match)

  -- An acknowledgement is paired by the id in its prefix.
  ws:pace {
    send = EVENT .. SEQ .. json { "input", { seq = SEQ } },
    ack = ACK .. SEQ,
  }

  played = receive("result")
until not bot.next_match()
