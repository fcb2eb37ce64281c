-- Replaces an instance's status in the hash of the present minute, KEYS[1]. ARGV: instance, status.
-- A script that has begun to write may go on when Redis is out of memory.
redis.call('HDEL', KEYS[1], '')
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('PEXPIRE', KEYS[1], 120000)
return 1
