-- Plays one match on Colyseus 0.16 to 0.18. The message types are the game's: change them to yours.
-- If your room speaks through its state, start from `colyseus-state`.
--
-- vars.room: the room to join ("race"). vars.reconnect: come back once if the socket ends.

local message = colyseus.message

local ws, room = colyseus.join(colyseus.reserve("joinOrCreate/" .. (bot.vars.room or "race")))
bot.queued()

ws:expect(message("start"))
bot.started(ws, room.id)
ws:pace {
  send = message("input", { seq = SEQ }),
  ack = message("ack", { seq = SEQ }),
}

-- The room ends with its match, so the player goes and joins another.
local function finish()
  ws:expect(message("result"))
  bot.result()
end

if bot.vars.reconnect then
  bot.try(finish)
  ws = colyseus.join(colyseus.reserve("reconnect/" .. room.id, { reconnectionToken = room.token }))
  bot.rejoined(ws)
end
finish()
