-- echo.lua's work in each of the other ways that a script can pace its inputs.

local function input(seq)
  return { type = "input", seq = seq, x = 120.5, y = 48.25, buttons = 3 }
end

local forms = {
  msgpack = function()
    return { send = msgpack(input(SEQ)), ack = msgpack { seq = SEQ } }
  end,
  protobuf = function()
    return { send = protobuf("Input")(input(SEQ)), ack = protobuf("Input") { seq = SEQ } }
  end,
  functions = function()
    return { send = input, ack = function(raw) return json.decode(raw).seq end }
  end,
}

local ws = bot.connect(bot.url)
bot.started(ws, uuid())
ws:pace(forms[bot.vars.form]())
ws:hold(bot.length)
bot.result()
