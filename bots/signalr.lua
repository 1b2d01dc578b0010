-- Plays match after match on an ASP.NET Core SignalR hub, in its JSON protocol.
-- The method names are the game's: change them to yours.
--
-- vars.hub: its path ("/hub"). vars.token: a bearer token.

local CALL, COMPLETION, PING, CLOSE = 1, 3, 6, 7

local url, token, offer = bot.vars.hub or "/hub", bot.vars.token, nil
-- The answer may send the client on to another service, with a token for it.
repeat
  local negotiate = url:gsub("^([^?]-)/?%f[?\0]", "%1/negotiate", 1)
  offer = bot.http("POST", negotiate, { query = { negotiateVersion = 1 }, bearer = token }).json
  if not offer or offer.error then bot.fail(offer and offer.error or "the negotiation is not JSON") end
  url, token = offer.url or url, offer.accessToken or token
until not offer.url

local id = offer.connectionToken or offer.connectionId
local ws = bot.connect(url, { query = { id = id }, bearer = token, records = "\x1e" })
ws:on({ error = ANY }, function(message) bot.fail(message.error) end)
ws:on({ type = PING })
ws:send { protocol = "json", version = 1 }
ws:expect {}
ws:every(10, { type = PING })

-- Waits for the hub to call a method of the client, and returns its first argument.
local function receive(method)
  local message = ws:expect(either({ type = CALL, target = method }, { type = CLOSE }))
  if message.type == CLOSE then bot.fail("closed by the hub") end
  return message.arguments[1]
end

repeat
  ws:send { type = CALL, target = "Queue", invocationId = "queue", arguments = list() }
  ws:expect { type = COMPLETION, invocationId = "queue" }
  bot.queued()
  bot.started(ws, receive("start").match)

  -- A call that has an id is answered by its completion.
  ws:pace {
    send = { type = CALL, target = "Input", invocationId = SEQ_TEXT, arguments = { SEQ } },
    ack = { type = COMPLETION, invocationId = SEQ_TEXT },
  }

  receive("result")
until not bot.next_match()
