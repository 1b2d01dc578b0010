-- Plays one match on a Colyseus 0.16 server. The message types are the game's: change them to yours.
--
-- vars.room: the room to join ("race"). vars.reconnect: come back once if the socket ends.

local JOINED, ERROR, MESSAGE, STATE, PATCH = "\x0a", "\x0b", "\x0d", "\x0e", "\x0f"

local function message(...)
  return MESSAGE .. msgpack(...)
end

-- Reserves a seat and takes it. Returns the socket, the room, and the token for coming back.
local function enter(path, body)
  local seat = bot.http("POST", "/matchmake/" .. path, { body = body }).json
  if not seat or seat.error then
    bot.fail(seat and seat.error or "the seat reservation is not JSON")
  end

  local room = seat.room
  local ws = bot.connect("/" .. room.processId .. "/" .. room.roomId, {
    query = { sessionId = seat.sessionId, reconnectionToken = body.reconnectionToken },
  })
  ws:on(ERROR .. msgpack(ANY, ANY), bot.fail)
  ws:on(STATE)
  ws:on(PATCH)

  -- The server sends no game message until the join is confirmed.
  local joined = ws:expect(JOINED)
  ws:send(binary(JOINED))
  return ws, room.roomId, (string.unpack("s1", joined))
end

local ws, room, token = enter("joinOrCreate/" .. (bot.vars.room or "race"), {})
bot.queued()

ws:expect(message("start"))
bot.started(ws, room)
ws:pace {
  send = message("input", { seq = SEQ }),
  ack = message("ack", { seq = SEQ }),
}

local function finish()
  ws:expect(message("result"))
  bot.result()
end

if bot.vars.reconnect then
  bot.try(finish)
  ws = enter("reconnect/" .. room, { reconnectionToken = token })
  bot.rejoined(ws)
end
finish()
