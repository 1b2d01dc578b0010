-- Plays one match on a Socket.IO 4 server. The event names are the game's: change them to yours.

local function event(...)
  return "42" .. json { ... }
end

local ws = bot.connect("/socket.io/", { query = { EIO = 4, transport = "websocket" } })

-- The heartbeat. A string pattern fits any message that begins with it.
ws:on("2", "3")

-- A refusal comes after the upgrade, and leaves the socket open.
ws:on("44" .. json {}, function(refusal) bot.fail(refusal.message) end)

ws:expect("0" .. json {})
ws:send("40" .. json { token = bot.vars.token })
ws:expect("40")

ws:send(event("queue"))
bot.queued()

local start = ws:expect(event("start", {}))[2]
bot.started(ws, start.match)

-- An acknowledgement is paired by the id in its prefix.
ws:pace {
  send = "42" .. SEQ .. json { "input", { seq = SEQ } },
  ack = "43" .. SEQ,
}

ws:expect(event("result"))
bot.result()
