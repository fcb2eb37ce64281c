-- Shared by the scripts that work on an entry, KEYS[1].
-- Its first 16 bytes mean the same in every format: magic, version, token, deadline.
local MAGIC, VERSION, LEASE_MS = '\245', '\1', 2000
-- What follows the mark, which is the start of the token, when there is no lease.
local NO_LEASE = string.rep('\0', 8)
local key = KEYS[1]

local function lease(token)
  return token .. struct.pack('>I6', now + LEASE_MS)
end

-- The start of the entry, or nil if the key holds nothing of ours.
local function head()
  local bytes = redis.pcall('GETRANGE', key, 0, 47)
  if type(bytes) == 'string' and #bytes >= 16 and bytes:sub(1, 1) == MAGIC then return bytes end
end

-- The token of the standing lease. A deadline too far off is from another server's clock.
local function holder(bytes)
  if not bytes then return nil end
  local deadline = struct.unpack('>I6', bytes, 11)
  local furthest = now + (is_estimate and 2 * LEASE_MS or LEASE_MS)
  if deadline > now and deadline <= furthest then return bytes:sub(3, 10) end
end

-- Writes the lease beside whatever the entry holds, and keeps the key alive for as long.
local function hold(token)
  redis.call('SETRANGE', key, 2, lease(token))
  local left = redis.call('PTTL', key)
  if left >= 0 and left < LEASE_MS then redis.call('PEXPIRE', key, LEASE_MS) end
end

