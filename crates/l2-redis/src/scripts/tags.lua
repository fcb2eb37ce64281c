-- The namespace's tag log, KEYS[1]: a sorted set of tags, each scored by the number of its latest
-- invalidation. Its own facts are members too, with negated scores, so that nothing can be evicted
-- apart from the rest. ARGV[1] is the step.
local KEPT, FACTS = 65536, 5
local log, step = KEYS[1], ARGV[1]

local function fact(name)
  local score = redis.pcall('ZSCORE', log, name)
  return type(score) == 'string' and math.abs(score) or nil
end

local function server_number()
  return tonumber((server() or '0'):sub(1, 12), 16)
end

local birth, latest = fact('#birth'), fact('#latest')
local lag = fact('#lag') or 0

-- ARGV: a birth never used before, and the reader's replica lag in ms.
-- Returns the log's birth and its latest number.
if step == 'mark' then
  if not (birth and latest) then
    birth, latest = ARGV[2] + 0, 0
    redis.call('DEL', log)
    redis.call('ZADD', log, -birth, '#birth', 0, '#latest', 0, '#floor', -lag, '#lag',
      -server_number(), '#server')
  end
  if ARGV[3] ~= '0' then redis.call('ZADD', log, 'LT', -ARGV[3], '#lag') end
  return { birth, latest }
end

-- ARGV: a mark (birth, number), then tags. Returns whether none was invalidated after the mark.
if step == 'check' then
  local number = ARGV[3] + 0
  if birth ~= ARGV[2] + 0 or not latest or number > latest then return 0 end
  if number < (fact('#floor') or math.huge) then return 0 end
  for i = 4, #ARGV do
    if (tonumber(redis.call('ZSCORE', log, ARGV[i])) or 0) > number then return 0 end
  end
  return 1
end

-- Invalidates the tags in ARGV, and returns the longest replica lag. Without the log every mark is
-- void already. Another server may have lost the latest numbers, and would give them out again, so
-- there the log is dropped.
if not (birth and latest) or fact('#server') ~= server_number() then
  redis.call('DEL', log)
  if lag > 0 then redis.call('ZADD', log, -lag, '#lag') end
  return { lag }
end
latest = latest + 1
-- A script that has begun to write may go on when Redis is out of memory.
redis.call('ZREM', log, '#latest')
redis.call('ZADD', log, -latest, '#latest')
for i = 2, #ARGV do redis.call('ZADD', log, latest, ARGV[i]) end
local surplus = redis.call('ZCARD', log) - FACTS - KEPT
if surplus > 0 then
  local last = FACTS + surplus - 1
  redis.call('ZADD', log, -redis.call('ZRANGE', log, last, last, 'WITHSCORES')[2], '#floor')
  redis.call('ZREMRANGEBYRANK', log, FACTS, last)
end
return { lag }
