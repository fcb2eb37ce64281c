#!lua flags=allow-oom
-- One step of the sweep, which one instance at a time may take. KEYS: the log's state and its lines.
-- ARGV: the caller, the time, the epoch, the number up to which the lines have been swept, the number
-- that the watermarks have reached or 0, and the number up to which lines are due.
-- Returns 1 and the oldest lines that are due, or 0 if it is not the caller's turn.
local TURN_MS, PAGE_BYTES, LINES_AT_ONCE = 1500, 262144, 64
local STATE, LINES = KEYS[1], KEYS[2]
local caller, now, swept, watermarked = ARGV[1], ARGV[2] + 0, ARGV[4] + 0, ARGV[5] + 0

local function fact(field) return tonumber(redis.call('HGET', STATE, field)) or 0 end

if fact('epoch') ~= ARGV[3] + 0 then return { 0 } end
if redis.call('HGET', STATE, 'sweeper') ~= caller and math.abs(now - fact('sweeper_at')) < TURN_MS then
  return { 0 }
end
redis.call('HSET', STATE, 'sweeper', caller, 'sweeper_at', now)

if watermarked > 0 then
  redis.call('HSET', STATE, 'watermarked', math.max(watermarked, fact('watermarked')), 'watermarked_at', now)
end
if swept > 0 then
  -- Rank 0 is the member that shows the set to be whole.
  local count = #redis.call('ZRANGE', LINES, 0, swept, 'BYSCORE')
  redis.call('ZREMRANGEBYRANK', LINES, 1, count)
  redis.call('HSET', STATE, 'swept', math.max(swept, fact('swept')))
end

-- A line is forgotten only behind the watermarks, or a server that has lost nothing would look as if
-- it had.
local due = math.min(ARGV[6] + 0, fact('watermarked'))
local page, after, bytes = {}, '0', 0
while bytes < PAGE_BYTES do
  local lines = redis.call('ZRANGE', LINES, '(' .. after, due, 'BYSCORE', 'LIMIT', 0, LINES_AT_ONCE)
  if #lines == 0 then break end
  page[#page + 1] = table.concat(lines, '\n')
  after, bytes = lines[#lines]:match('^%d+'), bytes + #page[#page]
end
return { 1, table.concat(page, '\n') }
