-- Says whether the live filter is complete, and if so which keys it may hold.
-- ARGV: its greatest age, then the keys.
-- Returns a flaw (1 not built, 2 bitmap lost, 3 other server, 4 too old), or 0 and then the id,
-- bits, hashes, number of keys, age, the mark that the caller must test (or 0), and a 1 or 0 for each key.
local filter, whole = open('filter', LIVE)
if not filter then return { 1 } end
if not whole then return { 2 } end
-- The process that built it, if it has never been promoted, has lost nothing whatever its history.
local function is_built_here()
  local process, former = server('server', 'run_id'), server('replication', 'master_replid2')
  return process ~= UNNAMED and not former:find('[^0]')
    and redis.call('HGET', record, 'filter_process') == filter.id .. ' ' .. process
end
-- Without a name for the server, only the watermarks can show that it has come back with an old filter.
local here, mark = server(), 0
if here == UNNAMED or filter.server == UNNAMED then
  mark = tonumber((redis.call('HGET', record, 'filter_mark') or ''):match('^' .. filter.id .. ' (%d+)$'))
  if not mark then return { 3 } end
elseif filter.server ~= here and not is_built_here() then
  return { 3 }
end
local age = math.max(now - filter.time, 0)
if age > ARGV[1] + 0 then return { 4 } end

local keys = tonumber(redis.call('HGET', record, 'filter_keys')) or 0
local reply = { 0, filter.id, filter.bits, filter.hashes, keys, age, mark }
for i = 2, #ARGV do
  local present = 1
  for _, bit in ipairs(places(filter, ARGV[i])) do
    present = redis.call('GETBIT', LIVE, bit)
    if present == 0 then break end
  end
  reply[#reply + 1] = present
end
return reply
