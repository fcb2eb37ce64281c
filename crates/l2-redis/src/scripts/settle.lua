-- Ends or extends a lease, only if it still stands. Returns whether it did.
-- ARGV: token, action, and for 'store': the body, its age, how long to keep it (0: for ever), and
-- when that was so, by this server's clock.
local bytes = head()
if holder(bytes) ~= ARGV[1] then return 0 end
local action = ARGV[2]
if action == 'renew' then
  hold(ARGV[1])
elseif action == 'store' then
  local loaded = math.min(now, ARGV[6] + 0) - ARGV[4]
  local entry = MAGIC .. VERSION .. NO_LEASE .. struct.pack('>I6', loaded) .. ARGV[3]
  local stored
  if ARGV[5] == '0' then
    stored = redis.pcall('SET', key, entry)
  else
    stored = redis.pcall('SET', key, entry, 'PX', ARGV[5])
  end
  if not stored.ok then redis.call('DEL', key) end
elseif action == 'release' and #bytes > 16 then
  redis.call('SETRANGE', key, 2, NO_LEASE)
else
  redis.call('DEL', key)
end
return 1
