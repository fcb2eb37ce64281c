-- Signs a guard's roll, KEYS[1], as the instance ARGV[1]. The roll is a sorted set of instances, each
-- scored by when it last signed. Its own facts are members too, with negated scores.
-- Returns the number of instances, and for how many ms they have all been able to sign.
local SILENT_MS, UNSIGNED_MS, FACTS, MOST_DROPPED = 120000, 4000, 2, 64
local roll = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local birth = redis.pcall('ZSCORE', roll, '#birth')
if type(birth) == 'string' then
  birth = math.abs(birth)
  -- If nobody has signed for a while, it is Redis that was away, and not the instances.
  local latest = tonumber(redis.call('ZRANGE', roll, -1, -1, 'WITHSCORES')[2])
  if math.abs(now - latest) > UNSIGNED_MS then birth = now end
else
  redis.call('DEL', roll)
  birth = now
end
-- A script that has begun to write may go on when Redis is out of memory.
redis.call('ZREM', roll, '#birth')
redis.call('ZADD', roll, -birth, '#birth', -1, '#format', now, ARGV[1])
redis.call('PEXPIRE', roll, 2 * SILENT_MS)

if now - birth > UNSIGNED_MS then
  for _ = 1, MOST_DROPPED do
    local oldest = redis.call('ZRANGE', roll, FACTS, FACTS, 'WITHSCORES')
    if now - oldest[2] < SILENT_MS then break end
    redis.call('ZREM', roll, oldest[1])
  end
end
return { redis.call('ZCARD', roll) - FACTS, math.max(now - birth, 0) }
