-- Deletes an entry and then publishes its notice. ARGV: channel, notice.
-- Returns 0 if only the delete was allowed.
redis.call('DEL', KEYS[1])
return type(redis.pcall('PUBLISH', ARGV[1], ARGV[2])) == 'number' and 1 or 0
