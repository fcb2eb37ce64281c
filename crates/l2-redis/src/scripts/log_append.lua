-- Logs the event in its own argument.
-- Returns that line's number, the one before it, the epoch, the stamp, how far the log is
-- settled, in how many ms the caller is to have the lines published if it is to, and the replica lag.
local previous = state.latest
append(ARGV[OWN_ARGUMENTS])

-- The caller applies its own lines before its write returns, so it need not acknowledge them.
if is_same_epoch and applied == previous and applied_by(caller) then
  redis.call('ZADD', MEMBERS, state.latest, caller)
end
finish(false)

local is_first_to_wait = state.published == previous
local publish_in = is_first_to_wait and ms_to_next_batch() or 0
return { state.latest, previous, state.epoch, state.stamp, state.settled, publish_in, lag }
