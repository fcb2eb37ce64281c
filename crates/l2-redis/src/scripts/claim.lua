-- Takes the lease. ARGV: token, the fingerprint of the body that the caller has rejected.
-- Returns 1 if granted, the entry if its body is a different one, or else a number up to 0 that
-- tells the holder from others.
local bytes = head()
if not bytes then
  redis.call('SET', key, MAGIC .. VERSION .. lease(ARGV[1]), 'PX', LEASE_MS)
  return 1
end
if #bytes > 16 and bytes:sub(17) ~= ARGV[2] then return redis.call('GET', key) end
if holder(bytes) then return -struct.unpack('>I6', bytes, 5) end
hold(ARGV[1])
return 1
