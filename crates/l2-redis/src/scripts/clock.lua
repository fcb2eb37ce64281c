-- The time by this server's clock, in ms. Some services forbid TIME in scripts. The last argument is the
-- caller's estimate, which is then behind by as long as the command took to get here.
local now, is_estimate = table.remove(ARGV) + 0, true
do
  local time = redis.pcall('TIME')
  if not time.err then now, is_estimate = time[1] * 1000 + math.floor(time[2] / 1000), false end
end

