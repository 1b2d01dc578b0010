-- Holds the decoded state against the server's own, after each of many random changes.
local function differs(ours, theirs, path)
  if type(ours) ~= "table" or type(theirs) ~= "table" then return ours ~= theirs and path end
  for _, side in ipairs { ours, theirs } do
    for key in pairs(side) do
      local where = differs(ours[key], theirs[key], path .. "." .. key)
      if where then return where end
    end
  end
end

local ws, room = colyseus.join(colyseus.reserve("create/churn", { seed = bot.id + 1 }), { state = true })
bot.started(ws, room.id)
for change = 1, 400 do
  ws:send(colyseus.message(300))
  local theirs = ws:expect(colyseus.message(301, ANY))
  local where = differs(room.state, json.decode(theirs), "state")
  if where then error(("change %d: %s differs: %s, not %s"):format(change, where, json.encode(room.state), theirs)) end
end
bot.result()
