#!lua flags=allow-oom
-- Raises a watermark, KEYS[1], to ARGV[1]. One that is below ARGV[2] is left as it is, to show that its
-- server has lost writes. Returns what it was, or 0 if there was none.
local stored = redis.pcall('GETRANGE', KEYS[1], 0, 31)
local before = type(stored) == 'string' and tonumber(stored:match('^1 (%d+)$')) or 0
if before == 0 or before >= ARGV[2] + 0 and before < ARGV[1] + 0 then
  redis.call('SET', KEYS[1], '1 ' .. ARGV[1])
end
return before
