-- Shared by the scripts that work on a Bloom filter.
-- KEYS: the keyspace's record, the live bitmap, the bitmap of adds during a build.
-- The record's fields 'filter' and 'next' describe the two, as: id, bits, hashes, time, server.
local record, LIVE, NEXT = KEYS[1], KEYS[2], KEYS[3]

-- The filter that a field describes, and whether its bitmap is there in full.
local function open(field, bitmap)
  local text = redis.call('HGET', record, field) or ''
  local id, bits, hashes, time, server = text:match('^(%x+) (%d+) (%d+) (%d+) (%x+)$')
  if not id then return nil end
  local filter = { id = id, bits = bits + 0, hashes = hashes + 0, time = time + 0, server = server }
  return filter, redis.pcall('STRLEN', bitmap) == filter.bits / 8
end

local function places(filter, key)
  local digest, bits = redis.sha1hex(key), {}
  local a, b = tonumber(digest:sub(1, 12), 16), tonumber(digest:sub(13, 24), 16)
  for i = 1, filter.hashes do bits[i] = math.fmod(a + (i - 1) * b, filter.bits) end
  return bits
end

