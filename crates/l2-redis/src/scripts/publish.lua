-- Publishes on the node that owns KEYS[1], where everyone subscribes. ARGV: channel, message.
-- A third argument makes it fail where scripts may not call TIME, as leases and records would.
local time = ARGV[3] and redis.pcall('TIME')
if time and time.err then
  return redis.error_reply('ERR seawall needs the TIME command inside scripts: ' .. time.err)
end
return redis.call('PUBLISH', ARGV[1], ARGV[2])
