-- Plays one match on a server that speaks JSON. It runs from the top for every match.
--
-- A table is sent as JSON. As a pattern, it fits any message that has its fields.
-- If a socket ends or the server goes quiet, the script stops there and the failure is recorded.

local ws = bot.connect("/play", {
  bearer = bot.vars.token,
  protocols = { "race.v1" },
})

ws:send { type = "join", player = "bot-" .. bot.id }
bot.queued()

-- Every seat of a match must report the same id.
local start = ws:expect { type = "start" }
bot.started(ws, start.match)

-- Inputs go out at bot.input_hz from here on. SEQ pairs each with its answer, which gives the RTT.
ws:pace {
  send = { type = "input", seq = SEQ },
  ack = { type = "ack", seq = SEQ },
}

-- Only this completes the match. If your server can call a match off, report that as bot.aborted().
ws:expect { type = "result" }
bot.result()
