-- A match of one seat against any WebSocket echo server: paced JSON input for match.length.

assert(bot.seats == 1, "this bot plays alone: set match.seats to 1")

local ws = bot.connect(bot.url)
local match = uuid()
bot.started(ws, match)

ws:pace {
  send = { type = "input", seq = SEQ, x = 120.5, y = 48.25, buttons = 3 },
  ack = { seq = SEQ },
}
ws:hold(bot.length)

-- The match counts only if the server still answers at its end.
local result = { type = "result", match = match }
ws:send(result)
ws:expect(result)
bot.result()
