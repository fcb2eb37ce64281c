#!lua flags=allow-oom
-- Looks after the writers that have stopped reporting. KEYS: the log's state and its writers.
-- ARGV: the time, when an outage that the caller saw began or 0, and writers whose scopes it has cleared.
-- Returns 1, and the id and the scopes of each writer that vanished while the log was out of everybody's
-- reach. Such a writer is the caller's to clear for, and goes to another caller if that takes too long.
-- Returns 0 if the log has been out of reach again, so lately that a living writer may not be back yet.
local REPORTS_WITHIN_MS, RETURNS_WITHIN_MS, FORGOTTEN_AFTER_MS, CLAIM_MS = 3000, 4000, 60000, 10000
local STATE, WRITERS, now, outage = KEYS[1], KEYS[2], ARGV[1] + 0, ARGV[2] + 0
local silent_from = tonumber(redis.call('HGET', STATE, 'silent_from')) or 0
local silent_until = tonumber(redis.call('HGET', STATE, 'silent_until')) or 0

for i = 3, #ARGV do redis.pcall('HDEL', WRITERS, ARGV[i]) end
if #ARGV > 2 then return { 1 } end

local was_shared = outage > 0 and silent_until >= outage
if was_shared and math.abs(now - silent_until) < RETURNS_WITHIN_MS then return { 0 } end
local reply, writers = { 1 }, redis.pcall('HGETALL', WRITERS)
for i = 1, #writers, 2 do
  local claim, at, scopes = writers[i + 1]:match('^(!?)(%d*)(.*)')
  at = tonumber(at) or 0
  local has_vanished = was_shared and at >= silent_from - REPORTS_WITHIN_MS and at < silent_until
  if writers[i] == '#' then
    -- It only keeps the key in being.
  elseif claim == '' and has_vanished or claim == '!' and math.abs(now - at) > CLAIM_MS then
    redis.call('HSET', WRITERS, writers[i], '!' .. ARGV[1] .. scopes)
    reply[#reply + 1] = writers[i]
    reply[#reply + 1] = scopes
  elseif claim == '' and now - math.max(at, silent_until) > FORGOTTEN_AFTER_MS then
    redis.call('HDEL', WRITERS, writers[i])
  end
end
return reply
