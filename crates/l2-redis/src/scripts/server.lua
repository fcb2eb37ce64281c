-- Names this server's history, or nil if INFO is not allowed. A restart or a promotion changes it.
local function server()
  local info = redis.pcall('INFO', 'replication')
  return type(info) == 'string' and info:match('master_replid:(%x+)') or nil
end

