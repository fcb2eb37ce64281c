-- Deletes the entry's body if its fingerprint is ARGV[1], and leaves a lease standing.
-- Returns whether it did.
local bytes = head()
if not bytes or bytes:sub(17) ~= ARGV[1] then return 0 end
if not (holder(bytes) and redis.pcall('SET', key, bytes:sub(1, 16), 'PX', LEASE_MS).ok) then
  redis.call('DEL', key)
end
return 1
