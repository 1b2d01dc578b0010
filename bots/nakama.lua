-- Plays round after round on Nakama 3. The RPC and the op codes are those of Nakama's project
-- template, a game of noughts and crosses: change them to yours.
--
-- vars.key: the server key ("defaultkey"). vars.rpc: the RPC that finds a match ("find_match").

local START, UPDATE, DONE, MOVE = 1, 2, 3, 4

local session = bot.http("POST", "/v2/account/authenticate/device", {
  basic = { bot.vars.key or "defaultkey", "" },
  body = { id = "drainproof-" .. bot.id },
}).json
local ws = bot.connect("/ws", { query = { token = session.token, format = "json" } })

local function call(request)
  request.cid = "1"
  ws:send(request)
  return (ws:expect { cid = "1" })
end

-- Waits for match data with one of these op codes, and returns its JSON and its op code.
local function receive(seconds, ...)
  local patterns = {}
  for n, code in ipairs { ... } do patterns[n] = { match_data = { op_code = tostring(code) } } end
  local data = ws:expect(either(table.unpack(patterns)), seconds).match_data
  return json.decode(base64.decode(data.data)), tonumber(data.op_code)
end

local function join()
  local found = call { rpc = { id = bot.vars.rpc or "find_match", payload = json.encode { fast = true } } }
  for _, id in ipairs(found.rpc and json.decode(found.rpc.payload).matchIds or {}) do
    found = call { match_join = { match_id = id } }
    if found.match then return found.match end
  end
  bot.fail(found.error and found.error.message or "no match was found")
end

-- A new match takes a second to be listed, so those who are to join one come a little later.
if bot.id % bot.seats ~= 0 then ws:hold(1.5) end
local match = join()
repeat
  bot.queued()
  -- A player who is left alone gives up, and looks again.
  local game, code = receive(6 + 4 * math.random(), START)
  local mark = game.marks[match.self.user_id]
  bot.started(ws, match.match_id .. "@" .. game.deadline)
  while code ~= DONE do
    local began
    if game.mark == mark then
      ws:hold(1 / bot.input_hz)
      local free = 1
      while game.board[free] ~= NULL and game.board[free] ~= 0 do free = free + 1 end
      local data = base64.encode(json.encode { position = free - 1 })
      ws:send { match_data_send = { match_id = match.match_id, op_code = MOVE, data = data } }
      began = bot.now()
    end
    game, code = receive(nil, UPDATE, DONE)
    if began then bot.measure("move", bot.now() - began) end
  end
until not bot.next_match()
