-- Publishes on the node that owns KEYS[1]. ARGV: channel, message.
return redis.call('PUBLISH', ARGV[1], ARGV[2])
