#!lua flags=allow-oom
-- Shared by the scripts that write the change log. The first line lets them run on a full server, and
-- has a server that takes no writes refuse them. `docs/formats.md` describes the keys.
local STATE, LINES, MEMBERS, WRITERS, TAGS, CLEARS = unpack(KEYS)

-- The caller. `now` is its estimate of this server's clock, which numbers and paces the log. No member's
-- term depends on it. `server` names this process, or is 0. `fresh` was never used as an id.
local channel, database, caller, scopes = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local now, server, fresh = ARGV[5] + 0, ARGV[6] + 0, ARGV[7] + 0
-- What it knows: the epoch, the line that it has applied, the highest number that it has seen, and a
-- stamp that it got so long ago that every term from before it is over.
local known_epoch, applied, highest, lapsed = ARGV[8] + 0, ARGV[9] + 0, ARGV[10] + 0, ARGV[11] + 0
local OWN_ARGUMENTS = 12

local PER_MS, RECOVERY_MS, SILENCE_MS, MOST_LINES = 64, 2000, 1500, 500000
local KEPT, MOST, FACTS = 65536, 500000, 5
local TAGS_KEPT_MS, CLEARS_KEPT = 120000, 256
-- A member has two scores: what it has applied, and above this the stamp of its last heartbeat.
local STAMPS = 2 ^ 50
-- Stands for the members that a lost set may have had.
local UNKNOWN = '0'

local function text(number) return string.format('%.0f', number) end

local state, changed = {}, {}
local function set(field, value)
    if state[field] ~= value then state[field], changed[field] = value, true end
end

local function size(key)
  local count = redis.pcall('ZCARD', key)
  return type(count) == 'number' and count or 0
end

local function tag_fact(name)
  local score = redis.pcall('ZSCORE', TAGS, name)
  return tonumber(score) and math.abs(score)
end

local function tag_score_at(rank)
  return tonumber(redis.call('ZRANGE', TAGS, rank, rank, 'WITHSCORES')[2])
end

local stored = redis.pcall('HGETALL', STATE)
for i = 1, #stored, 2 do
  local field, value = stored[i], stored[i + 1]
  state[field] = (field == 'voids' or field == 'relay') and value or tonumber(value)
end
local line_count, member_count = size(LINES), (size(MEMBERS) - 1) / 2
local tags_birth, tags_latest, lag = tag_fact('#birth'), tag_fact('#latest'), tag_fact('#lag') or 0

if not state.birth or line_count == 0 then
  redis.call('DEL', STATE, LINES)
  redis.call('ZADD', LINES, -1, '#')
  state, member_count = {}, -1
  for field in string.gmatch('latest published published_at settled swept watermarked watermarked_at cleared unlisted relayed_at stamp silent_from silent_until recovery_ends unwitnessed heard_from heard_until', '%S+') do
    set(field, 0)
  end
  set('format', 1) set('birth', fresh) set('epoch', fresh) set('server', server)
  set('voids', '') set('relay', '0')
  -- While a Cluster moves the slot, it runs a script only if all its keys exist.
  redis.pcall('HSET', WRITERS, '#', '')
  if redis.pcall('GETRANGE', CLEARS, 0, 0) == '' then redis.call('SET', CLEARS, '') end
end

if not (tags_birth and tags_latest) then
  tags_birth, tags_latest = fresh, 0
  redis.call('DEL', TAGS)
  redis.call('ZADD', TAGS, -fresh, '#birth', 0, '#latest', 0, '#floor', -lag, '#lag', 0, '#server')
end

-- Remembers a time in which nobody reached the log. Two that are close together count as one.
local function note_silence()
  if math.abs(now - state.silent_until) > 10000 then
    set('silent_from', math.floor(state.stamp / PER_MS))
  end
  set('silent_until', now)
end

local is_new_server = server ~= 0 and state.server ~= 0 and server ~= state.server
if is_new_server or state.stamp > 0 and now - state.stamp / PER_MS > SILENCE_MS then note_silence() end
if server ~= 0 then set('server', server) end
local stamp_before = state.stamp
set('stamp', math.max(state.stamp + 1, now * PER_MS))

-- Records invalidated tags. Each call trims only a little more than it adds, so none takes long.
local function record_tags(number, line, start)
  local added = 0
  for tag in line:sub(start):gmatch(' ([^ ]*)') do
    added = added + redis.call('ZADD', TAGS, 'GT', number, tag)
  end
  local count = redis.call('ZCARD', TAGS) - FACTS
  if count <= KEPT then return end
  local last = FACTS + math.min(count - KEPT, added + 16) - 1
  local floor = tag_score_at(last)
  if count > MOST or floor < (now - TAGS_KEPT_MS) * PER_MS then
    redis.call('ZADD', TAGS, 'LT', -floor, '#floor')
    redis.call('ZREMRANGEBYRANK', TAGS, FACTS, last)
  end
end

-- Changes of keys up to this number may be missing from the keyspaces' lists, so no value that depends on
-- a key and is older can be vouched for.
local function set_unlisted(number) set('unlisted', math.max(state.unlisted or 0, number)) end

-- Does what a line means for the keys beside the log. A line that was put back counts from the number of
-- the one that did so, since values may have been made from old ones while it was lost.
local function carry_out(line, known_from)
  local number, writer, kind, rest = line:match('^(%d+) (%x+) (%S+)()')
  if kind == 'again' then return carry_out(line:sub(rest + 1), known_from) end
  if kind == 'close' then kind, rest = line:match('^ %x+ (%S+)()', rest) end
  if kind == 'tags' then
    record_tags(known_from, line, rest)
  elseif kind == 'all-tags' then
    redis.call('ZADD', TAGS, 'LT', -known_from, '#floor')
  elseif kind == 'doubt' then
    set_unlisted(known_from)
  elseif kind == 'clear' then
    set('cleared', math.max(state.cleared, number + 0))
  elseif kind == 'left' then
    redis.pcall('HDEL', WRITERS, writer)
  end
end

-- A clear that is logged again, as by a follower that restarts, must not void what was loaded since.
-- The instances still read its keyspace's record again, which may have taken the clear only now.
local function unless_repeated(event)
  local writer, clear, id = event:match('^(%x+) (clear %S+ (%x+))$')
  if not writer then writer, id = event:match('^(%x+) all%-tags (%x+)$') end
  if not writer then return event end
  local known = redis.pcall('GETRANGE', CLEARS, 0, -1)
  known = type(known) == 'string' and known or ''
  if known:find(id, 1, true) then return writer .. (clear and ' discard ' .. clear or ' tick') end
  redis.call('SET', CLEARS, (id .. ' ' .. known):sub(1, 17 * CLEARS_KEPT))
  return event
end

-- Numbers follow the clock, so a server that has lost the latest ones does not give them out again.
local function append(event)
  set('latest', math.max(math.max(state.latest, tags_latest, highest) + 1, now * PER_MS))
  local line = text(state.latest) .. ' ' .. unless_repeated(event)
  redis.call('ZADD', LINES, state.latest, line)
  carry_out(line, state.latest)
  line_count = line_count + 1
  if line_count > MOST_LINES then
    set('swept', math.max(state.swept, redis.call('ZRANGE', LINES, 1, 1, 'WITHSCORES')[2] + 0))
    set_unlisted(state.swept)
    redis.call('ZREMRANGEBYRANK', LINES, 1, 1)
  end
end

-- Until the unknown members have lapsed, nothing is settled.
local function renew_members()
  redis.call('DEL', MEMBERS)
  redis.call('ZADD', MEMBERS, -1, '#', 0, UNKNOWN, STAMPS + state.stamp, '~' .. UNKNOWN)
  member_count = 1
end

local function is_recovering()
  return now < state.recovery_ends and state.recovery_ends - now <= 2 * RECOVERY_MS
end

-- The log may have lost its end. It vouches for nothing while the instances put that back.
local function recover()
  set('epoch', fresh) set('settled', 0) set('recovery_ends', now + RECOVERY_MS)
  renew_members()
  append('0 tick')
end

if member_count < 0 then renew_members() end
if is_new_server then
  recover()
  if state.unwitnessed == 0 then set('last_seen', stamp_before) end
  set('unwitnessed', state.latest)
elseif state.unwitnessed > 0 and not is_recovering() then
  -- Nobody has come back to say what the server lost, so none of its entries can be believed.
  set('voids', '0-16383:' .. text(state.unwitnessed))
  set('unwitnessed', 0)
end
-- The log is new, or has lost its end.
if state.latest < math.max(tags_latest, highest, 1) then append('0 tick') end
if changed.birth then set_unlisted(state.latest) end

local is_same_epoch = known_epoch == state.epoch
if not is_same_epoch or lapsed >= state.stamp then lapsed = 0 end

if scopes ~= '' and type(redis.pcall('HSET', WRITERS, caller, text(now) .. scopes)) ~= 'number' then
  redis.call('DEL', WRITERS)
end

local function applied_by(member)
  return tonumber(redis.call('ZSCORE', MEMBERS, member))
end

local function last_stamp_of(member)
  return (applied_by('~' .. member) or STAMPS) - STAMPS
end

local function remove_member(member)
  redis.call('ZREM', MEMBERS, member, '~' .. member)
end

-- Removes the slowest members if their terms are over. Returns how far all others have applied the
-- log, who was the last to get there, the slowest member, and how far the second slowest is.
local function settle()
  local last_member = caller
  while true do
    local two = redis.call('ZRANGE', MEMBERS, 1, 2, 'WITHSCORES')
    local slowest, number, second = two[1], tonumber(two[2]), tonumber(two[4])
    if not slowest or number >= STAMPS then return state.latest, last_member end
    if lapsed == 0 or last_stamp_of(slowest) > lapsed then
      return number, last_member, slowest, second and second < STAMPS and second or number
    end
    remove_member(slowest)
    last_member = slowest
  end
end

-- Each batch makes every member send a heartbeat, so a larger fleet gets fewer batches.
local function ms_to_next_batch()
  local since = now - state.published_at
  return since < -SILENCE_MS and 0 or math.max(math.floor(member_count / 5) - math.max(since, 0), 0)
end

-- Ends every script: publishes what is due, and stores the state. Returns as `settle` does.
local function finish(must_publish)
  local settled, last_member, slowest, second = settle()
  local previous, lines = state.published, {}
  if previous < state.latest and (must_publish or ms_to_next_batch() == 0) then
    lines = redis.call('ZRANGE', LINES, '(' .. text(previous), '+inf', 'BYSCORE')
    set('published', state.latest) set('published_at', now)
  end
  if #lines > 0 or settled > state.settled then
    set('settled', math.max(settled, state.settled))
    local heading = string.format('sw2 %s %.0f %.0f %.0f %s', database, state.epoch, previous, state.settled, last_member)
    redis.call('PUBLISH', channel, #lines > 0 and heading .. '\n' .. table.concat(lines, '\n') or heading)
  end
  if tags_latest < state.latest then redis.call('ZADD', TAGS, -state.latest, '#latest') end
  local fields = {}
  for field in pairs(changed) do
    fields[#fields + 1] = field
    fields[#fields + 1] = state[field]
  end
  redis.call('HSET', STATE, unpack(fields))
  return last_member, slowest, second
end
