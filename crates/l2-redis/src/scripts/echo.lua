-- Publishes on the node that owns KEYS[1]. ARGV: channel, message.
-- It fails where scripts may not call TIME, as leases and records would, so that `health` names that.
local time = redis.pcall('TIME')
if time.err then
  return redis.error_reply('ERR seawall needs the TIME command inside scripts: ' .. time.err)
end
return redis.call('PUBLISH', ARGV[1], ARGV[2])
