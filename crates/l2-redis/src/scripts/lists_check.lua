-- Tests a mark against the log's lists of changes. KEYS: the list of tags, and if keys are to be tested
-- the log's state, its lines, and the list of each of their keyspaces.
-- ARGV: the mark's birth and number, the number up to which the lists of keys must be complete, and for
-- each dependency the place of its list in KEYS and its name, or `#` for any.
-- Returns 1 if the mark stands, and 2 if the lists no longer go back to it. Otherwise it returns 0, the
-- place of a dependency that has changed, and the number of that change.
local STANDS, FELL_OFF = { 1 }, { 2 }
local birth, mark, keys_up_to = ARGV[1] + 0, ARGV[2] + 0, ARGV[3] + 0

local function fact(list, name)
  local score = redis.pcall('ZSCORE', list, name)
  return tonumber(score) and math.abs(score)
end

local function score_at(set, rank)
  return tonumber(redis.pcall('ZRANGE', set, rank, rank, 'WITHSCORES')[2])
end

if fact(KEYS[1], '#birth') ~= birth or mark > (fact(KEYS[1], '#latest') or -1) then return { 0, 0, 0 } end

-- A list gets a change when its line is swept. Without a list, only a mark that is later than that stands.
local swept, has_fallen_off = math.huge, false
if #KEYS > 1 then
  swept = tonumber((redis.pcall('HGET', KEYS[2], 'swept'))) or math.huge
  has_fallen_off = mark < (tonumber((redis.pcall('HGET', KEYS[2], 'unlisted'))) or 0)
    or mark < keys_up_to and (score_at(KEYS[3], 1) or math.huge) <= keys_up_to
end

local cleared, latest = {}, {}
for i = 4, #ARGV, 2 do
  local list, name = KEYS[ARGV[i] + 0], ARGV[i + 1]
  if not latest[list] then
    has_fallen_off = has_fallen_off or mark < (fact(list, '#floor') or swept)
    cleared[list] = fact(list, '#cleared') or 0
    latest[list] = math.max(score_at(list, -1) or 0, cleared[list])
  end
  if latest[list] > mark then
    local number = name == '#' and latest[list] or math.max(fact(list, name) or 0, cleared[list])
    if number > mark then return { 0, i / 2 - 1, number } end
  end
end
return has_fallen_off and FELL_OFF or STANDS
