-- Replaces a writer's watermark, KEYS[1], by ARGV[1]. Returns the one before, which is empty if there
-- was none, and the one that stands now, which is the same if Redis has no room.
local before = redis.call('GETRANGE', KEYS[1], 0, 31)
local stored = redis.pcall('SET', KEYS[1], ARGV[1], 'PX', 3600000).ok
return { 1, before, stored and ARGV[1] or before }
