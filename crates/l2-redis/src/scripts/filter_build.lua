-- The steps of a build. KEYS[4] receives the builder's bitmap. ARGV: step, build id, and more.
-- The time in the field 'next' is the deadline of the build's lease.
local LEASE_MS, NOTICE_MS = 5000, 3000
local UPLOAD, step, id, time, here = KEYS[4], ARGV[1], ARGV[2], now, server()

local function describe(field, filter, at)
  local text = string.format('%s %d %d %.0f %s', id, filter.bits, filter.hashes, at, here)
  redis.call('HSET', record, field, text)
end

local function renew(filter)
  describe('next', filter, time + LEASE_MS)
  redis.call('PEXPIRE', NEXT, LEASE_MS)
  redis.call('PEXPIRE', UPLOAD, LEASE_MS)
end

local build, whole = open('next', NEXT)
local running = whole and build.server == here and build.time > time

-- ARGV: bits, hashes. Returns 1 if begun, 0 if another build runs, or -1 if it is too early.
if step == 'begin' then
  if running then return 0 end
  -- Writers add keys only when their copy of the record, which may be seconds old, has a filter.
  if not open('filter', LIVE) then
    local since = (redis.call('HGET', record, 'want:filter') or ''):match('^%d+')
    if not since or time - since < NOTICE_MS then return -1 end
  end
  redis.call('HSET', record, 'next_keys', 0)
  redis.call('DEL', NEXT, UPLOAD)
  redis.call('SETBIT', NEXT, ARGV[3] - 1, 0)
  renew({ bits = ARGV[3], hashes = ARGV[4] })
  return 1
end

-- The other steps return whether the build still stands.
if not (running and build.id == id) then return 0 end
if step == 'renew' then
  renew(build)
  return 1
end
-- ARGV: offset, bytes.
if step == 'upload' then
  if redis.call('STRLEN', UPLOAD) ~= ARGV[3] + 0 then return 0 end
  redis.call('APPEND', UPLOAD, ARGV[4])
  renew(build)
  return 1
end
-- ARGV: the number of keys uploaded, how long to keep the bitmap, a number of the change log from before
-- the build.
local swapped = step == 'swap' and redis.call('STRLEN', UPLOAD) == build.bits / 8
if swapped then
  local added = tonumber(redis.call('HGET', record, 'next_keys')) or 0
  redis.call('BITOP', 'OR', LIVE, NEXT, UPLOAD)
  redis.call('PEXPIRE', LIVE, ARGV[4])
  redis.call('HSET', record, 'filter_keys', ARGV[3] + added)
  redis.call('HSET', record, 'filter_process', id .. ' ' .. server('server', 'run_id'))
  redis.call('HSET', record, 'filter_mark', id .. ' ' .. ARGV[5])
  describe('filter', build, time)
end
redis.call('DEL', NEXT, UPLOAD)
redis.call('HDEL', record, 'next', 'next_keys')
return swapped and 1 or 0
