-- Deletes the entry and leaves a lease in its place. ARGV: token.
-- Returns 0 if there was no room for the lease; the entry is gone either way.
if redis.pcall('SET', key, MAGIC .. VERSION .. lease(ARGV[1]), 'PX', LEASE_MS).ok then return 1 end
redis.call('DEL', key)
return 0
