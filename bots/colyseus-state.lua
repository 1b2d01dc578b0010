-- Plays cards, round after round, in a Colyseus room that speaks only through its schema state.
-- The fields and messages are those of Colyseus' turn-based cards demo: change them to yours.
--
-- vars.room: the room to join ("uno"). To see your own state, print(state) and run `probe`.

local seat = colyseus.reserve("joinOrCreate/" .. (bot.vars.room or "uno"))
local ws, room = colyseus.join(seat, { state = true })
local state = room.state
bot.queued()

-- `state` is brought up to date by each message, before the wait for it ends.
local function await(condition)
  while not condition() do ws:expect("") end
end

-- A card that this player may play now, if any.
local function playable()
  local me = state.players[tostring(state.currentPlayer)]
  if me.sessionId ~= room.session or state.pendingDraw > 0 then return nil end
  local top = state.discardPile[#state.discardPile]
  for _, card in ipairs(me.hand or {}) do
    if card.cardType == "wild" or card.color == state.activeColor or card.value == top.value then
      return card
    end
  end
end

local function is_over() return state.phase ~= "playing" end

repeat
  if state.phase == "finished" then ws:send(colyseus.message("restart")) end
  await(function() return state.phase == "playing" end)
  bot.started(ws, room.id)

  while true do
    await(function() return is_over() or playable() end)
    if is_over() then break end
    ws:hold(1 / bot.input_hz)
    local card, began = playable(), bot.now()
    if card then
      ws:send(colyseus.message("play_card", { cardId = card.id, chosenColor = "red" }))
      await(function() return is_over() or playable() ~= card end)
      bot.measure("move", bot.now() - began)
    end
  end

  -- A round that is called off has no winner.
  if state.winner < 0 then bot.aborted() end
until not bot.next_match()
