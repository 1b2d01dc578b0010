-- Plays a game of boardgame.io, and resumes it on whichever pod answers.

local NS = "/count,"
local function event(...) return "42" .. NS .. json { ... } end

-- The host takes both seats in the lobby, and hands one to its guest.
local seat
if bot.is_host then
  local id = bot.http("POST", "/games/count/create", { body = { numPlayers = 2 } }).json.matchID
  local function join(player)
    local body = { playerID = player, playerName = "bot" }
    local key = bot.http("POST", "/games/count/" .. id .. "/join", { body = body }).json.playerCredentials
    return { match = id, player = player, key = key }
  end
  seat = join("0")
  bot.invite(join("1"))
else
  seat = bot.invitation()
end
bot.queued()

local ws, started, state
local function sync()
  ws:send(event("sync", seat.match, seat.player, seat.key, 2))
  state = ws:expect(event("sync"), 5)[3].state
end

local function play()
  ws = bot.connect("/socket.io/", { query = { EIO = 4, transport = "websocket" } })
  ws:on("2", "3")
  ws:send("40" .. NS)
  ws:expect("40", 5)
  if started then bot.rejoined(ws) else bot.started(ws, seat.match) end
  started = true
  sync()
  while not state.ctx.gameover do
    local began
    if state.ctx.currentPlayer == seat.player then
      ws:hold(1 / bot.input_hz)
      local move = { type = "add", args = list(), playerID = seat.player, credentials = seat.key }
      ws:send(event("update", { type = "MAKE_MOVE", payload = move }, state._stateID, seat.match, seat.player))
      began = bot.now()
    end
    -- An update that is sent while a player subscribes never reaches it, so ask again.
    if not bot.try(function() state = ws:expect(event("update"), 2)[3] end) then sync() end
    if began then bot.measure("move", bot.now() - began) end
  end
  bot.result()
end

for _ = 1, 20 do
  bot.try(play)
  ws = ws and ws:close()
  bot.sleep(0.25)
end
