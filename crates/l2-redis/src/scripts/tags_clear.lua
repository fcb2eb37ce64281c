-- Voids every tagged entry by deleting the tag log, KEYS[1], unless the clear whose id is ARGV[1] is
-- among the recent ones in KEYS[2]. Returns the readers' longest replica lag, which it keeps.
local CLEARS_KEPT, KEPT_MS = 32, 86400000
local log, id = KEYS[1], ARGV[1]

local score, clears = redis.pcall('ZSCORE', log, '#lag'), redis.pcall('GET', KEYS[2])
local lag = type(score) == 'string' and math.abs(score) or 0
if type(clears) ~= 'string' then clears = '' end
if not clears:find(id, 1, true) then
  redis.call('DEL', log)
  -- The clear counts even if Redis has no memory left for these.
  if lag > 0 then redis.pcall('ZADD', log, -lag, '#lag') end
  redis.pcall('SET', KEYS[2], (id .. ' ' .. clears):sub(1, 17 * CLEARS_KEPT), 'PX', KEPT_MS)
end
return { lag }
