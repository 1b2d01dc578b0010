-- Builds the globals that a script sees. `host` holds the functions written in Rust.
local host, load_colyseus = ...
local yield = coroutine.yield

-- Shapes. The host tells what a table is by the __name of its metatable.

local Shape = { __name = "shape" }

function Shape.__concat(left, right)
  local parts = {}
  for _, side in ipairs { left or false, right or false } do
    if getmetatable(side) == Shape then
      table.move(side, 1, #side, #parts + 1, parts)
    else
      parts[#parts + 1] = side
    end
  end
  return setmetatable(parts, Shape)
end

local function marker(name)
  return setmetatable({}, { __name = name, __concat = Shape.__concat, __metatable = false })
end

local ANY = marker "ANY"

local function codec(name)
  local function of(...)
    local parts, count = { ... }, select("#", ...)
    if count == 0 then error(name .. "() needs a value", 0) end
    for n = 1, count do parts[n] = { name, parts[n] } end
    return setmetatable(parts, Shape)
  end
  return setmetatable({
    encode = function(...) return host.encode(of(...)) end,
    decode = function(bytes) return host.decode(of(ANY), bytes) end,
  }, { __call = function(_, ...) return of(...) end })
end

local Either = { __name = "either" }

local function either(...)
  if select("#", ...) == 0 then error("either() needs a pattern", 0) end
  return setmetatable({ setmetatable({ ... }, Either) }, Shape)
end

local function list(items)
  return setmetatable(items or {}, host.List)
end

-- A call that waits tells the host what for, then yields until the host has the answer.

local function waits(begin)
  return function(...)
    begin(...)
    return yield()
  end
end

local function closed(name, fields, missing)
  return setmetatable({}, {
    __metatable = false,
    __index = function(_, key)
      local value = fields[key]
      if value == nil then return missing(key) end
      return value
    end,
    __newindex = function(_, key)
      error(("cannot set %s%s, which all players share; make it local"):format(name, key), 0)
    end,
  })
end

local Socket = { __name = "socket", __metatable = false }
Socket.__index = closed("ws.", {
  send = host.send,
  expect = waits(host.expect),
  hold = waits(host.hold),
  on = host.on,
  every = host.every,
  pace = host.pace,
  ping = host.ping,
  close = host.close,
}, function(name)
  local known = "send, expect, hold, on, every, pace, ping, close and headers"
  error(("a socket has no '%s'; it has %s"):format(name, known), 0)
end)

local bot = closed("bot.", {
  connect = function(...)
    host.connect(...)
    return setmetatable(yield(), Socket)
  end,
  http = waits(host.http),
  sleep = waits(host.sleep),
  try = waits(host.try),
  now = host.now,
  measure = host.measure,
  check = host.check,
  queued = host.queued,
  assigned = host.assigned,
  started = host.started,
  rejoined = host.rejoined,
  invite = host.invite,
  invitation = waits(host.invitation),
  result = waits(host.result),
  next_match = waits(host.next_match),
  aborted = waits(host.aborted),
  fail = waits(host.fail),
}, host.field)

-- Lua counts no instructions inside these, so the host could not cut them off.

local rep, move = string.rep, table.move

function string.rep(text, count, separator)
  if text == "" and (separator or "") == "" then return "" end
  return rep(text, count, separator)
end

function table.move(from, first, last, ...)
  if last + 0.0 - first > 1e7 then error("table.move: too many elements", 0) end
  return move(from, first, last, ...)
end

local function safe_setmetatable(value, meta)
  if type(meta) == "table" and rawget(meta, "__gc") ~= nil then
    error("scripts cannot use __gc", 0)
  end
  return setmetatable(value, meta)
end

string.dump = nil

return closed("the global ", {
  bot = bot,
  json = codec "json",
  msgpack = codec "msgpack",
  binary = codec "binary",
  protobuf = function(name) return codec(host.message_type(name)) end,
  list = list,
  either = either,
  colyseus = load_colyseus(bot, codec "msgpack", codec "binary", list),
  ANY = ANY,
  NULL = host.NULL,
  SEQ = marker "SEQ",
  SEQ_TEXT = marker "SEQ_TEXT",
  base64 = { encode = host.base64_encode, encode_url = host.base64_encode_url, decode = host.base64_decode },
  hex = { encode = host.hex_encode, decode = host.hex_decode },
  gzip = { encode = host.gzip_encode, decode = host.gzip_decode },
  sha256 = host.sha256,
  hmac_sha256 = host.hmac_sha256,
  unix_time = host.unix_time,
  urlencode = host.urlencode,
  uuid = host.uuid,
  print = host.print,

  math = math, string = string, table = table, utf8 = utf8,
  assert = assert, error = error, ipairs = ipairs, next = next, pairs = pairs, select = select,
  setmetatable = safe_setmetatable, tonumber = tonumber, tostring = tostring, type = type,
}, function(name)
  local instead = name == "pcall" and "; bot.try catches a failure of the server" or ""
  error(("there is no '%s' in a bot script%s"):format(name, instead), 0)
end)
