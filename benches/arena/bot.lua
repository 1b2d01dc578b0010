-- Plays one match over whichever transport bot.url names. Any packet may be lost.

local options = {
  ws = { deflate = bot.vars.deflate },
  tcp = { length = bot.vars.length or "u16le" },
}

-- Sends a message until its answer has come.
local function ask(socket, message, pattern, on_answer)
  local answered = false
  socket:on(pattern, function(answer)
    if not answered then on_answer(answer) end
    answered = true
  end)
  repeat
    socket:send(message)
    socket:hold(0.25)
  until answered
end

local url = bot.url
if bot.vars.direct then
  local service = bot.connect(url)
  ask(service, { type = "where" }, { type = "here" }, function(here) url = here.url end)
  service:close()
end

local socket = bot.connect(url, options[url:match "^%a+"])
socket:on({ type = "bye" }, function() bot.fail "draining" end)
bot.queued()
ask(socket, { type = "join" }, { type = "start" }, function(start)
  bot.started(socket, start.match, start.pod)
end)
socket:pace {
  send = { type = "input", seq = SEQ },
  ack = { type = "ack", seq = SEQ },
}
socket:expect { type = "result" }
bot.result()
