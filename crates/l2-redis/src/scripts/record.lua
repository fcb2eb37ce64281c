-- Reads a keyspace's record, KEYS[1], and creates it if it is lost.
-- ARGV: a generation never used before, the id of a clear or '', '1' if that clear voids the
-- filter, and then what this instance wants every writer to know.
-- Returns 1, the birth, the generation, whether a filter exists, and each want.
local WANT_MS, TOUCH_MS, CLEARS_KEPT = 30000, 5000, 32
local key, fresh, clear = KEYS[1], ARGV[1], ARGV[2]

local record, flat = {}, redis.pcall('HGETALL', key)
for i = 1, #flat, 2 do record[flat[i]] = flat[i + 1] end
local function is_id(text) return text and #text == 16 and not text:find('%X') end
if not (is_id(record.birth) and is_id(record.generation)) then
  record = { birth = fresh, generation = fresh, undeclared = 1 }
  redis.call('DEL', key)
  redis.call('HSET', key, 'format', 1, 'birth', fresh, 'generation', fresh, 'undeclared', 1)
  -- Whoever knew the lost record must be able to tell a clear from the mere loss.
  fresh = fresh:sub(1, 15) .. (fresh:sub(16) == '0' and '1' or '0')
end

local clears = record.clears or ''
if clear ~= '' and not clears:find(clear, 1, true) then
  record.generation = fresh
  clears = (clear .. ' ' .. clears):sub(1, 17 * CLEARS_KEPT)
  -- A script that has begun to write may go on when Redis is out of memory.
  redis.call('HDEL', key, 'generation')
  redis.call('HSET', key, 'generation', fresh, 'clears', clears)
  if ARGV[3] == '1' then
    redis.call('HDEL', key, 'filter', 'next')
    record.filter, record.next = nil, nil
  end
end

local function times(field)
  local since, touched = (record[field] or ''):match('^(%d+) (%d+)$')
  if since and math.abs(now - touched) < WANT_MS then return tonumber(since), tonumber(touched) end
end
for i = 4, #ARGV do
  local field = 'want:' .. ARGV[i]
  local since, touched = times(field)
  if ARGV[i] == 'keyspace' then
    if record.undeclared then redis.call('HDEL', key, 'undeclared') end
    record.undeclared = nil
  elseif ARGV[i] == 'loader' or ARGV[i] == 'dependencies' then
    record[ARGV[i]] = record[ARGV[i]] or redis.pcall('HSET', key, ARGV[i], 1)
  elseif not since or math.abs(now - touched) >= TOUCH_MS then
    local value = string.format('%.0f %.0f', math.min(since or now, now), now)
    if type(redis.pcall('HSET', key, field, value)) == 'number' then record[field] = value end
  end
end

local reply = { 1, record.birth, record.generation, (record.filter or record.next) and 1 or 0 }
if not record.undeclared then reply[#reply + 1] = 'keyspace' end
if record.loader then reply[#reply + 1] = 'loader' end
if record.dependencies then reply[#reply + 1] = 'dependencies' end
for field in pairs(record) do
  if field:sub(1, 5) == 'want:' then
    if times(field) then
      reply[#reply + 1] = field:sub(6)
    else
      redis.call('HDEL', key, field)
    end
  end
end
return reply
