-- Names this server's history, or is UNNAMED if INFO is not allowed. A restart or a promotion changes it.
-- So does the first replica to attach, or a backup that acts as one.
local UNNAMED = '0'
local function server(section, field)
  local info = redis.pcall('INFO', section or 'replication')
  return type(info) == 'string' and info:match((field or 'master_replid') .. ':(%x+)') or UNNAMED
end

