-- Publishes on the node that owns KEYS[1], where everyone subscribes. ARGV: channel, message.
return redis.call('PUBLISH', ARGV[1], ARGV[2])
