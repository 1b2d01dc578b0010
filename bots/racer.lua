-- Plays one match on drainproof's reference tier. It runs from the top for every match.
--
-- A table is sent as JSON. As a pattern, it fits any message that has its fields.
-- If a socket ends or the server goes quiet, the script stops there and the failure is recorded.

local has_path = bot.url:find("://.*/")
local lobby = bot.connect(has_path and bot.url or bot.url .. "/queue")
lobby:on({ type = "refused" }, function(refusal) bot.fail(refusal.reason) end)
lobby:send {
  type = "queue",
  player = tostring(bot.id),
  region = "local",
  latency_ms = 10,
  rating = 1500,
  mode = {
    seats = bot.seats,
    length_ms = math.floor(bot.length * 1000 + 0.5),
    input_millihz = math.floor(bot.input_hz * 1000 + 0.5),
  },
}
lobby:expect { type = "queued" }
bot.queued()

-- From here the match exists, and is lost unless every seat gets its result.
local seat = lobby:expect { type = "assigned" }
bot.assigned(seat.match, seat.pod)
lobby:close()

local ws = bot.connect(seat.url)
ws:send { type = "join", ticket = seat.ticket }
ws:expect { type = "start" }
bot.started(ws, seat.match, seat.pod)

-- Inputs go out at bot.input_hz. SEQ pairs each with its answer, which gives the RTT.
ws:pace {
  send = { type = "input", seq = SEQ, throttle = math.random(50, 100) },
  ack = { type = "ack", seq = SEQ },
}
ws:on { type = "state" } -- dropped unread

ws:expect { type = "result" }
bot.result()
