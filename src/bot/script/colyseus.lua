-- The global `colyseus`: how Colyseus 0.16 to 0.18 seats a player, and how it encodes a room's state.
--
-- The state is decoded here, and not in Rust, so that a patch changes only the tables that it names.
local bot, msgpack, binary, list = ...
local unpack = string.unpack

local JOINED, ERROR, MESSAGE = "\x0a", "\x0b", "\x0d"
-- The first byte of the whole state and of a patch, and how many follow it before the changes.
local STATE_FRAMES = { ["\x0e"] = 0, ["\x0f"] = 0, ["\x8e"] = 8, ["\x8f"] = 8 }

-- Values. Each reader takes the bytes and a position, and returns a value and the next position.

local read = {}
for name, format in pairs {
  int8 = "<i1", int16 = "<i2", int32 = "<i4", int64 = "<i8", bigint64 = "<i8", float32 = "<f",
  uint8 = "<I1", uint16 = "<I2", uint32 = "<I4", uint64 = "<I8", biguint64 = "<I8", float64 = "<d",
} do
  read[name] = function(bytes, at) return unpack(format, bytes, at) end
end

function read.boolean(bytes, at) return bytes:byte(at) ~= 0, at + 1 end

-- These have MessagePack's prefixes, but are little-endian.
local NUMBERS = {
  [0xca] = "<f", [0xcb] = "<d", [0xcc] = "<I1", [0xcd] = "<I2", [0xce] = "<I4", [0xcf] = "<I8",
  [0xd0] = "<i1", [0xd1] = "<i2", [0xd2] = "<i4", [0xd3] = "<i8",
}
local STRINGS = { [0xd9] = "<s1", [0xda] = "<s2", [0xdb] = "<s4" }

function read.number(bytes, at)
  local first = bytes:byte(at)
  if NUMBERS[first] then return unpack(NUMBERS[first], bytes, at + 1) end
  return first < 0x80 and first or first - 256, at + 1
end

function read.string(bytes, at)
  local first = bytes:byte(at)
  if STRINGS[first] then return unpack(STRINGS[first], bytes, at + 1) end
  return bytes:sub(at + 1, at + (first & 0x1f)), at + 1 + (first & 0x1f)
end

local function quantized(range)
  local steps, whole = 2 ^ range.bits, read["uint" .. range.bits]
  if range.mode ~= 1 then steps = steps - (range.min == -range.max and 2 or 1) end
  return function(bytes, at)
    local step, after = whole(bytes, at)
    return range.min + step / steps * (range.max - range.min), after
  end
end

-- The state is a graph of numbered nodes. A node's `slots` hold values and other nodes by their
-- numbers on the wire, and its `value` is the table that the script sees.
-- A type is a reader, { kind = "schema", fields }, or a collection { kind, child }.

local SWITCH, SUBTYPE = 0xff, 0xd5
local CLEAR, REVERSE, DELETE_NODE, DELETE, DELETE_AND_MOVE, ADD, ADD_NODE = 10, 15, 33, 64, 96, 128, 129
-- Stands in an array for a deleted item, until the patch has no more to say of that array.
local HOLE = {}

local function is_node(slot) return type(slot) == "table" and slot ~= HOLE end

local function value_of(slot)
  if is_node(slot) then return slot.value end
  return slot
end

local function new_node(decoder, id, of)
  local is_list = of.kind ~= "schema" and of.kind ~= "map"
  local node = { id = id, type = of, slots = {}, keys = {}, holders = 0, value = is_list and list() or {} }
  decoder.nodes[id] = node
  return node
end

-- Notes that a slot which held `old` now holds `new`.
local function replaced(decoder, old, new)
  if is_node(new) then new.holders = new.holders + 1 end
  if is_node(old) then
    old.holders = old.holders - 1
    table.insert(decoder.released, old)
  end
end

local function read_slot(decoder, of, operation, bytes, at)
  if operation == DELETE then return nil, at end
  if type(of) == "function" then return of(bytes, at) end
  local id
  id, at = read.number(bytes, at)
  if of.kind == "schema" and operation & ADD == 0 then return decoder.nodes[id], at end
  if of.kind == "schema" and bytes:byte(at) == SUBTYPE then
    local subtype
    subtype, at = read.number(bytes, at + 1)
    of = decoder.types[subtype] or of
  end
  return decoder.nodes[id] or new_node(decoder, id, of), at
end

local function set(decoder, node, index, key, slot)
  replaced(decoder, node.slots[index], slot)
  node.slots[index] = slot
  if key then node.value[key] = value_of(slot) end
end

local function clear(decoder, node)
  for _, slot in pairs(node.slots) do replaced(decoder, slot, nil) end
  for key in pairs(node.value) do node.value[key] = nil end
  node.slots, node.keys = {}, {}
end

local function change_schema(decoder, node, bytes, at)
  local first = bytes:byte(at)
  local index = (first & 0x3f) + 1
  local field = node.type.fields[index] or error("the room's state has a field that it did not announce", 0)
  local slot, after = read_slot(decoder, field.type, first & 0xc0, bytes, at + 1)
  set(decoder, node, index, field.name, slot)
  return after
end

-- A map, or a set or the like, whose items have no keys.
local function change_collection(decoder, node, bytes, at)
  local operation, index, slot = bytes:byte(at), nil, nil
  index, at = read.number(bytes, at + 1)
  if operation & ADD ~= 0 and node.type.kind == "map" then
    node.keys[index], at = read.string(bytes, at)
  end
  slot, at = read_slot(decoder, node.type.child, operation, bytes, at)
  set(decoder, node, index, node.keys[index], slot)
  if slot == nil then node.keys[index] = nil end
  return at
end

local function position(items, node)
  for index, item in ipairs(items) do
    if item == node then return index end
  end
end

local function change_array(decoder, node, bytes, at)
  local operation, items, index, slot = bytes:byte(at), node.slots, nil, nil
  if operation == REVERSE then
    for low = 1, #items // 2 do
      items[low], items[#items + 1 - low] = items[#items + 1 - low], items[low]
    end
    return at + 1
  end
  index, at = read.number(bytes, at + 1)
  if operation == DELETE_NODE then
    operation, index = DELETE, position(items, decoder.nodes[index])
    if not index then return at end
  elseif operation == ADD_NODE then
    index = position(items, decoder.nodes[index]) or #items + 1
  else
    index = index + 1
  end
  slot, at = read_slot(decoder, node.type.child, operation, bytes, at)
  for gap = #items + 1, index do items[gap] = HOLE end
  local old = items[index]
  if slot == nil then
    set(decoder, node, index, nil, HOLE)
  elseif operation == ADD and old ~= HOLE and old ~= slot and (decoder.inserts or index == 1) then
    table.insert(items, index, HOLE)
    set(decoder, node, index, nil, slot)
  else
    if operation == DELETE_AND_MOVE and index < #items then
      replaced(decoder, table.remove(items, index), nil)
    end
    set(decoder, node, index, nil, slot)
  end
  return at
end

-- Brings the script's list up to date, once a run of changes to it is over.
local function settle(node)
  local kind, items = node.type.kind, {}
  if kind == "schema" or kind == "map" then return end
  if kind == "array" then
    for _, slot in ipairs(node.slots) do
      if slot ~= HOLE then items[#items + 1] = slot end
    end
    node.slots = items
  else
    for index in pairs(node.slots) do items[#items + 1] = index end
    table.sort(items)
    for n, index in ipairs(items) do items[n] = node.slots[index] end
  end
  for n = 1, math.max(#items, #node.value) do node.value[n] = value_of(items[n]) end
end

-- Forgets the nodes that nothing holds: the server sends one anew if it comes back.
local function collect(decoder)
  while #decoder.released > 0 do
    local node = table.remove(decoder.released)
    if node.holders == 0 and decoder.nodes[node.id] == node then
      decoder.nodes[node.id] = nil
      for _, slot in pairs(node.slots) do replaced(decoder, slot, nil) end
    end
  end
end

local function decode(decoder, bytes, at)
  local node = decoder.nodes[0]
  while at <= #bytes do
    local first = bytes:byte(at)
    if first == SWITCH and at < #bytes then
      local id, after = read.number(bytes, at + 1)
      if node then settle(node) end
      -- Changes to a node that we lack have no length to skip by, so any byte may end them.
      at = (node or decoder.nodes[id]) and after or at + 1
      node = decoder.nodes[id]
    elseif not node then
      at = at + 1
    elseif node.type.kind == "schema" then
      at = change_schema(decoder, node, bytes, at)
    elseif first == CLEAR then
      clear(decoder, node)
      at = at + 1
    elseif node.type.kind == "array" then
      at = change_array(decoder, node, bytes, at)
    else
      at = change_collection(decoder, node, bytes, at)
    end
  end
  if node then settle(node) end
  collect(decoder)
end

local function new_decoder(types, root)
  local decoder = { types = types, nodes = {}, released = {} }
  decoder.state = new_node(decoder, 0, root).value
  return decoder
end

-- The layout of a room's state comes with the join, itself encoded as a state of this layout.

local function schema(...)
  local fields = {}
  for n, field in ipairs { ... } do fields[n] = { name = field[1], type = field[2] } end
  return { kind = "schema", fields = fields }
end

local RANGE = schema({ "min", read.float64 }, { "max", read.float64 }, { "bits", read.uint8 }, { "mode", read.uint8 })
local FIELD = schema({ "name", read.string }, { "type", read.string }, { "child", read.number },
  { "primitive", read.string }, { "range", RANGE })
local TYPE = schema({ "id", read.number }, { "parent", read.number }, { "fields", { kind = "array", child = FIELD } })
local LAYOUT = schema({ "types", { kind = "array", child = TYPE } }, { "root", read.number })

local function field_type(field, types)
  if field.range then return quantized(field.range) end
  local kind, primitive = field.type:match("^([^:]*):?(.*)$")
  local child = types[field.child] or read[field.primitive or primitive]
  local of = kind == "ref" and child or child and { kind = kind, child = child } or read[kind]
  return of or error(("the state's field '%s' has the unknown type '%s'"):format(field.name, field.type), 0)
end

-- The players of a thread share the types of the last layout.
local last = {}

local function read_types(bytes)
  local layout, types = new_decoder({}, LAYOUT), {}
  decode(layout, bytes, 1)
  for _, it in ipairs(layout.state.types) do types[it.id] = schema() end
  -- A parent is listed before its children.
  for _, it in ipairs(layout.state.types) do
    local fields, inherited = types[it.id].fields, it.parent and types[it.parent].fields or {}
    table.move(inherited, 1, #inherited, 1, fields)
    for _, field in ipairs(it.fields or {}) do
      table.insert(fields, { name = field.name, type = field_type(field, types) })
    end
  end
  return { bytes = bytes, types = types, root = types[layout.state.root or 0] }
end

local function decoder_for(handshake)
  -- 0.18 puts a length first, where the others begin with an ADD. It also inserts anywhere in an array.
  local is_sized = handshake:byte(1) < ADD or NUMBERS[handshake:byte(1)] ~= nil
  if is_sized then
    local length, at = read.number(handshake, 1)
    handshake = handshake:sub(at, at + length - 1)
  end
  if last.bytes ~= handshake then last = read_types(handshake) end
  local decoder = new_decoder(last.types, last.root)
  decoder.inserts = is_sized
  return decoder
end

local colyseus = {}

function colyseus.reserve(path, body, options)
  local request = { body = body or {}, any_status = true }
  for name, value in pairs(options or {}) do request[name] = value end
  local answer = bot.http("POST", "/matchmake/" .. path, request)
  local seat = type(answer.json) == "table" and answer.json or {}
  if not seat.sessionId then bot.fail(seat.error or ("HTTP %d, and no seat"):format(answer.status)) end
  seat.reconnectionToken = seat.reconnectionToken or request.body.reconnectionToken
  return seat
end

function colyseus.join(seat, options)
  -- Before 0.17, the room is a table of its own.
  local room = seat.room or seat
  local host = room.publicAddress and bot.url:match("^%a+://") .. room.publicAddress
  local ws = bot.connect(("%s/%s/%s"):format(host or "", room.processId, room.roomId), {
    query = { sessionId = seat.sessionId, reconnectionToken = seat.reconnectionToken },
  })
  ws:on(ERROR, function(rest) bot.fail((read.string(rest, select(2, read.number(rest, 1))))) end)
  local joined = ws:expect(JOINED)
  local token, serializer, at = unpack("s1s1", joined)
  local decoder
  if options and options.state then
    if serializer ~= "schema" then error("this room has no schema state", 0) end
    decoder = decoder_for(joined:sub(at))
  end
  for first, skipped in pairs(STATE_FRAMES) do
    ws:on(first, decoder and function(rest) decode(decoder, rest, 1 + skipped) end)
  end
  -- The server sends nothing more until the join is confirmed.
  ws:send(binary(JOINED))
  return ws, { id = room.roomId, session = seat.sessionId, token = token, state = decoder and decoder.state }
end

function colyseus.message(name, ...)
  local is_wide = math.type(name) == "integer" and name > 255
  local head = MESSAGE .. (is_wide and binary(string.pack("<BI2", 0xcd, name)) or msgpack(name))
  return select("#", ...) == 0 and head or head .. msgpack(...)
end

return colyseus
