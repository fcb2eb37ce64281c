-- Stores overrides in the hash KEYS[1], each unless a later one has its place.
-- ARGV: how many ms to keep the hash at least, and then each field and its value.
local key = KEYS[1]
local function issued(value) return tonumber((value or ''):match('^1 (%d+) ')) or 0 end

-- A script that has begun to write may go on when Redis is out of memory.
redis.call('HDEL', key, '')
for i = 2, #ARGV, 2 do
  if issued(redis.call('HGET', key, ARGV[i])) <= issued(ARGV[i + 1]) then
    redis.call('HSET', key, ARGV[i], ARGV[i + 1])
  end
end
if redis.call('PTTL', key) < ARGV[1] + 0 then redis.call('PEXPIRE', key, ARGV[1]) end
return 1
