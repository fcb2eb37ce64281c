-- Has the sweep keep a keyspace's list of changes, KEYS[2], for values that live up to ARGV[1] ms.
-- KEYS[1] is the log's state. A new list vouches for nothing that has been swept already.
local SPARE_MS = 120000
local state, list, life = KEYS[1], KEYS[2], ARGV[1] + SPARE_MS

if not tonumber((redis.pcall('ZSCORE', list, '#life'))) then
  local swept = tonumber((redis.pcall('HGET', state, 'swept'))) or 0
  redis.call('DEL', list)
  redis.call('ZADD', list, -1, '#format', 0 - swept, '#floor', 0, '#cleared', -life, '#life')
end
redis.call('ZADD', list, 'LT', -life, '#life')
if redis.call('PTTL', list) < life then redis.call('PEXPIRE', list, life) end
return 1
