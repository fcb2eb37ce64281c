-- Ends or extends a lease, only if it still stands. Returns whether it did.
-- ARGV: token, action, and for 'store': the body, its age, how long to keep it (0: for ever), when that
-- was so by this server's clock, its mark, and the loader's duration in two bytes.
-- 'replace' is a 'store' that also takes the place of a lease or an entry with a lower mark.
local bytes, action = head(), ARGV[2]
if holder(bytes) ~= ARGV[1] then
  local mark = bytes and struct.unpack('>I6', bytes, 3) or 0
  if action ~= 'replace' or mark == 0 or mark >= ARGV[7] + 0 then return 0 end
end

if action == 'renew' then
  hold(ARGV[1])
elseif action == 'store' or action == 'replace' then
  local loaded = math.min(now, ARGV[6] + 0) - ARGV[4]
  local start = MAGIC .. VERSION .. struct.pack('>I6', ARGV[7] + 0) .. ARGV[8] .. NO_LEASE:sub(3)
  local entry = start .. struct.pack('>I6', loaded) .. ARGV[3]
  local stored
  if ARGV[5] == '0' then
    stored = redis.pcall('SET', key, entry)
  else
    stored = redis.pcall('SET', key, entry, 'PX', ARGV[5])
  end
  if not stored.ok then redis.call('DEL', key) end
elseif action == 'release' and #bytes > 16 then
  redis.call('SETRANGE', key, 8, NO_LEASE)
else
  redis.call('DEL', key)
end
return 1
