-- Checks the instance ARGV[1] in with a guard's members, KEYS[1]. That is a sorted set of instances,
-- each scored by when it last checked in. The set's own facts are in it too, with negated scores.
-- Returns the number of instances, and for how many ms they have all been able to check in.
local SILENT_MS, UNVISITED_MS, FACTS, MOST_DROPPED = 120000, 4000, 2, 64
local members = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local birth = redis.pcall('ZSCORE', members, '#birth')
if type(birth) == 'string' then
  birth = math.abs(birth)
  -- If nobody has checked in for a while, it is Redis that was away, and not the instances.
  local latest = tonumber(redis.call('ZRANGE', members, -1, -1, 'WITHSCORES')[2])
  if math.abs(now - latest) > UNVISITED_MS then birth = now end
else
  redis.call('DEL', members)
  birth = now
end
-- A script that has begun to write may go on when Redis is out of memory.
redis.call('ZREM', members, '#birth')
redis.call('ZADD', members, -birth, '#birth', -1, '#format', now, ARGV[1])
redis.call('PEXPIRE', members, 2 * SILENT_MS)

if now - birth > UNVISITED_MS then
  for _ = 1, MOST_DROPPED do
    local oldest = redis.call('ZRANGE', members, FACTS, FACTS, 'WITHSCORES')
    if now - oldest[2] < SILENT_MS then break end
    redis.call('ZREM', members, oldest[1])
  end
end
return { redis.call('ZCARD', members) - FACTS, math.max(now - birth, 0) }
