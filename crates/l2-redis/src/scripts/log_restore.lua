-- Puts back lines that the log has lost. Arguments: the number after which the caller has kept its
-- lines, 1 if the log has lost earlier ones too, and the lines. Returns the number of the log's latest line.
local kept_from, has_lost_more = ARGV[OWN_ARGUMENTS] + 0, ARGV[OWN_ARGUMENTS + 1] == '1'

-- Each gets its old number back, which tells the next caller that it is there. Those who have read past
-- that number learn of it from a new line.
local missing = {}
for i = OWN_ARGUMENTS + 2, #ARGV do
  local number = ARGV[i]:match('^%d+')
  if redis.call('ZADD', LINES, number, ARGV[i]) == 1 then
    missing[#missing + 1] = ARGV[i]
    local has_others = (state.restored_to or 0) > state.swept
    set('restored_from', has_others and math.min(state.restored_from, number + 0) or number + 0)
    set('restored_to', math.max(state.restored_to or 0, number + 0))
  end
end
if (#missing > 0 or has_lost_more) and not is_recovering() then recover() end
-- No instance can say what was lost until it has put all back, which takes long in a large fleet.
if state.unwitnessed > 0 then set('recovery_ends', math.max(state.recovery_ends, now + RECOVERY_MS / 2)) end
for _, line in ipairs(missing) do
  local kind = line:match('^%d+ %x+ (%S+)')
  if kind == 'again' then line = line:match(' again (.*)') end
  if kind ~= 'tick' and kind ~= 'left' then append('0 again ' .. line) end
end

-- A watermark below this now shows that its server has lost more than the log can make up for.
set('swept', math.max(state.swept, kept_from))
if has_lost_more then
  redis.call('ZADD', TAGS, 'LT', -kept_from, '#floor')
    set_unlisted(kept_from)
  set('lost', math.max(state.lost or 0, kept_from))
end
finish(true)
return { state.latest }
