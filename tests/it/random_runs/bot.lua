local ws = bot.connect("/play")
ws:send { type = "join" }
bot.queued()
if bot.vars.assigns then
  local seat = ws:expect { type = "assigned" }
  bot.assigned(seat.match, seat.pod)
end
local start = ws:expect { type = "start" }
bot.started(ws, start.match, start.pod)
ws:pace { send = { type = "input", seq = SEQ }, ack = { type = "ack", seq = SEQ } }
ws:expect { type = "result" }
bot.result()
