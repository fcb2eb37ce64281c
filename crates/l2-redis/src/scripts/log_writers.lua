#!lua flags=allow-oom
-- Takes the writers that have stopped reporting off the list. KEYS: the log's state and its writers.
-- ARGV: the time, and when an outage that the caller saw began, or 0.
-- Returns 1, and the scopes of each writer that vanished while the log was out of everybody's reach.
local REPORTS_WITHIN_MS, FORGOTTEN_AFTER_MS = 3000, 60000
local STATE, WRITERS, now, outage = KEYS[1], KEYS[2], ARGV[1] + 0, ARGV[2] + 0
local silent_from = tonumber(redis.call('HGET', STATE, 'silent_from')) or 0
local silent_until = tonumber(redis.call('HGET', STATE, 'silent_until')) or 0

local was_shared = outage > 0 and silent_until >= outage
local reply, writers = { 1 }, redis.pcall('HGETALL', WRITERS)
for i = 1, #writers, 2 do
  local reported, scopes = writers[i + 1]:match('^(%d+)(.*)')
  reported = tonumber(reported) or 0
  local has_vanished = was_shared and reported >= silent_from - REPORTS_WITHIN_MS and reported < silent_until
  if has_vanished then reply[#reply + 1] = scopes end
  if has_vanished or now - math.max(reported, silent_until) > FORGOTTEN_AFTER_MS then
    redis.call('HDEL', WRITERS, writers[i])
  end
end
return reply
