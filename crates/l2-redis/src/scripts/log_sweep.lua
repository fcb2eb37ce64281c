#!lua flags=allow-oom
-- One step of the sweep, which one instance at a time may take. KEYS: the log's state, its lines, and the
-- list of changes of each keyspace that the swept lines name.
-- ARGV: the caller, the time, the epoch, the number up to which the lines have been swept, how many lines
-- those were, the number that the watermarks have reached or 0, the number up to which lines are due, and
-- the name of each of those keyspaces.
-- Returns 1 and the oldest lines that are due, or 0 if it is not the caller's turn.
local TURN_MS, PAGE_BYTES, LINES_AT_ONCE = 1500, 65536, 16
local PER_MS, MOST_KEYS, FACTS = 64, 250000, 4
local STATE, LINES = KEYS[1], KEYS[2]
local caller, now, swept, swept_lines, watermarked = ARGV[1], ARGV[2] + 0, ARGV[4] + 0, ARGV[5] + 0, ARGV[6] + 0

local function fact(field) return tonumber(redis.call('HGET', STATE, field)) or 0 end

if fact('epoch') ~= ARGV[3] + 0 then return { 0 } end
if redis.call('HGET', STATE, 'sweeper') ~= caller and math.abs(now - fact('sweeper_at')) < TURN_MS then
  return { 0 }
end
redis.call('HSET', STATE, 'sweeper', caller, 'sweeper_at', now)

if watermarked > 0 then
  redis.call('HSET', STATE, 'watermarked', math.max(watermarked, fact('watermarked')), 'watermarked_at', now)
end

-- Moves what a line says of keys to its keyspace's list, if there is one. `number` is that of the line
-- itself, also if it puts an earlier one back.
local function list_changes(lists, line, number)
  local kind, rest = line:match('^%d+ %x+ (%S+)()')
  if kind == 'again' then return list_changes(lists, line:sub(rest + 1), number) end
  if kind == 'close' then kind, rest = line:match('^ %x+ (%S+)()', rest) end
  if kind ~= 'keys' and kind ~= 'clear' then return end
  local keyspace, start = line:match('^ (%S*)()', rest)
  local list = lists[keyspace]
  if list and kind == 'clear' then
    redis.call('ZADD', list.key, 'LT', '-' .. number, '#cleared')
  elseif list then
    for key in line:sub(start):gmatch(' ([^ ]*)') do
      list.added = list.added + redis.call('ZADD', list.key, 'GT', number, key)
    end
  end
end

-- Forgets the oldest keys if there are too many, or no value is old enough to need them. It takes only a
-- little more than was added, so no call takes long.
local function trim(list)
  local count = redis.call('ZCARD', list.key) - FACTS
  local last = FACTS + math.min(count, list.added + 64) - 1
  if count <= 0 then return end
  local floor = redis.call('ZRANGE', list.key, last, last, 'WITHSCORES')[2] + 0
  if count > MOST_KEYS or floor < (now - list.life) * PER_MS then
    redis.call('ZADD', list.key, 'LT', -floor, '#floor')
    redis.call('ZREMRANGEBYRANK', list.key, FACTS, last)
  end
end

-- If a line has been put back among them meanwhile, they are all handed out once more.
local done = swept > 0 and redis.call('ZRANGE', LINES, 0, swept, 'BYSCORE') or {}
if #done > 0 and #done <= swept_lines then
  local lists = {}
  for i = 3, #KEYS do
    local life = tonumber((redis.pcall('ZSCORE', KEYS[i], '#life')))
    lists[ARGV[i + 5]] = life and { key = KEYS[i], life = -life, added = 0 }
  end
  if next(lists) then
    for _, line in ipairs(done) do list_changes(lists, line, line:match('^%d+')) end
    for _, list in pairs(lists) do trim(list) end
  end
  -- Rank 0 is the member that shows the set to be whole.
  redis.call('ZREMRANGEBYRANK', LINES, 1, #done)
  redis.call('HSET', STATE, 'swept', math.max(swept, fact('swept')))
end

-- A line is forgotten only behind the watermarks, or a server that has lost nothing would look as if
-- it had.
local due = math.min(ARGV[7] + 0, fact('watermarked'))
local page, after, bytes = {}, '0', 0
while bytes < PAGE_BYTES do
  local lines = redis.call('ZRANGE', LINES, '(' .. after, due, 'BYSCORE', 'LIMIT', 0, LINES_AT_ONCE)
  if #lines == 0 then break end
  page[#page + 1] = table.concat(lines, '\n')
  after, bytes = lines[#lines]:match('^%d+'), bytes + #page[#page]
end
return { 1, table.concat(page, '\n') }
