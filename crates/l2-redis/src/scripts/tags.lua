-- The namespace's tag log, KEYS[1]: a sorted set of tags, each scored by the number of its latest
-- invalidation. Its own facts are members too, with negated scores, so that nothing can be evicted
-- apart from the rest. ARGV[1] is the step.
local KEPT, MOST, FACTS = 65536, 500000, 5
local log, step = KEYS[1], ARGV[1]

local function fact(name)
  local score = redis.pcall('ZSCORE', log, name)
  return type(score) == 'string' and math.abs(score) or nil
end

local function score_at(rank)
  return tonumber(redis.call('ZRANGE', log, rank, rank, 'WITHSCORES')[2])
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

-- ARGV: a mark (birth, number), then tags. Returns the latest number after a verdict: 0 if the mark is
-- void, 1 if it stands, 2 if it stands and is half way off the log, 3 if it has fallen off.
if step == 'check' then
  local number = ARGV[3] + 0
  if birth ~= ARGV[2] + 0 or not latest or number > latest then return { 0, 0 } end
  if number < (fact('#floor') or math.huge) then return { 3, 0 } end
  for i = 4, #ARGV do
    if (tonumber(redis.call('ZSCORE', log, ARGV[i])) or 0) > number then return { 0, 0 } end
  end
  return { number < latest and number < (score_at(-KEPT / 2) or 0) and 2 or 1, latest }
end

-- ARGV: how many tags to keep if that is more than KEPT, 1 if a larger log may shrink to that, and
-- then the tags to invalidate.
-- Returns the longest replica lag, and 1 if there is a log. Without it every mark is void already.
if not (birth and latest) then
  redis.call('DEL', log)
  if lag > 0 then redis.call('ZADD', log, -lag, '#lag') end
  return { lag, 0 }
end
-- A failover can lose the latest numbers, while entries on other shards still carry them as marks.
-- A number that was given out again would not void those entries. So a new server goes on from its
-- time, and a minute more in case its clock is behind. One that cannot tell always goes by its time.
local server_now = server_number()
local changed = fact('#server') ~= server_now
latest = latest + 1
if changed or server_now == 0 then
  local time, per_ms = redis.call('TIME'), 64
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  latest = math.max(latest, now * per_ms) + (changed and 60000 * per_ms or 0)
end
-- A script that has begun to write may go on when Redis is out of memory.
redis.call('ZREM', log, '#latest')
redis.call('ZADD', log, -latest, '#latest', -server_now, '#server')
local added = 0
for i = 4, #ARGV do added = added + redis.call('ZADD', log, latest, ARGV[i]) end

-- Each call trims only a little more than it adds, so that none blocks the server for long.
local keep = math.min(math.max(ARGV[2] + 0, KEPT), MOST)
local surplus = redis.call('ZCARD', log) - FACTS - keep
if surplus > added + 16 then surplus = added + 16 * ARGV[3] end
if surplus > 0 then
  local last = FACTS + surplus - 1
  redis.call('ZADD', log, -score_at(last), '#floor')
  redis.call('ZREMRANGEBYRANK', log, FACTS, last)
end
return { lag, 1 }
