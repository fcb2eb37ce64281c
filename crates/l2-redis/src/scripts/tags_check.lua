-- Tests a mark against the log's list of tags, KEYS[1]. ARGV: the mark's birth and number, and tags.
-- Returns 1 if it stands, 0 if it is void, and 2 if the list no longer goes back to it.
local tags, birth, number = KEYS[1], ARGV[1] + 0, ARGV[2] + 0

local function fact(name)
  local score = redis.pcall('ZSCORE', tags, name)
  return type(score) == 'string' and math.abs(score) or nil
end

if fact('#birth') ~= birth or number > (fact('#latest') or -1) then return 0 end
if number < (fact('#floor') or math.huge) then return 2 end
for i = 3, #ARGV do
  if (tonumber(redis.call('ZSCORE', tags, ARGV[i])) or 0) > number then return 0 end
end
return 1
