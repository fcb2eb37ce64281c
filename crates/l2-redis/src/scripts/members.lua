#!lua flags=allow-oom
-- Checks an instance in with those that share a guard's budget, and gives it its share.
-- KEYS[1] is a sorted set of instances, each scored by when it last checked in. The set's own facts are
-- in it too, with negated scores. KEYS[2] has what each instance reported, and what it holds.
-- Returns the share, the number of instances, how many of them serve reads, what all hold together,
-- and 1 if the list is too young to be complete.
local SILENT_MS, GONE_MS, YOUNG_MS, FACTS = 1500, 4000, 2500, 2
local members, reports, caller, now, budget = KEYS[1], KEYS[2], ARGV[1], ARGV[2] + 0, ARGV[3] + 0
local running, most_if_young = ARGV[4] + 0, ARGV[5] + 0
local own = { used = ARGV[6] + 0, needs = ARGV[7] + 0, wants = ARGV[8] + 0, serves = ARGV[9] + 0, holds = 0 }

local birth = redis.pcall('ZSCORE', members, '#birth')
if tonumber(birth) then
  birth = math.abs(birth)
  -- If nobody has checked in for a while, it is Redis that was away, and not the instances.
  local latest = tonumber(redis.call('ZRANGE', members, -1, -1, 'WITHSCORES')[2])
  if math.abs(now - latest) > SILENT_MS then birth = now end
else
  redis.call('DEL', members)
  birth = now
end
redis.call('ZADD', members, -birth, '#birth', -1, '#format', now, caller)

local reported, stored = {}, redis.pcall('HGETALL', reports)
if stored.err then redis.call('DEL', reports) end
for i = 1, #stored, 2 do reported[stored[i]] = stored[i + 1] end

local fleet, serving, others_hold = {}, 0, 0
local roll = redis.call('ZRANGE', members, FACTS, -1, 'WITHSCORES')
for i = 1, #roll, 2 do
  local id, silence = roll[i], math.abs(now - roll[i + 1])
  if silence < GONE_MS then
    local member = own
    if id ~= caller then
      local used, needs, wants, serves, holds = (reported[id] or ''):match('^1 (%d+) (%d+) (%d+) (%d) (%d+)$')
      -- One that reports nothing takes an even share.
      local even = math.floor(budget * 2 / #roll)
      member = { needs = tonumber(needs) or even, wants = tonumber(wants) or even, holds = tonumber(holds) or even, serves = tonumber(serves) or 1 }
      if silence > SILENT_MS then
        member.holds = math.min(member.holds, tonumber(used) or even)
        member.needs, member.wants = member.holds, member.holds
      end
    end
    member.id, member.due, fleet[#fleet + 1], reported[id] = id, 0, member, nil
    serving, others_hold = serving + member.serves, others_hold + member.holds
  else
    redis.call('ZREM', members, id)
  end
end
for id in pairs(reported) do redis.call('HDEL', reports, id) end
table.sort(fleet, function(a, b) return a.id < b.id end)

-- Hands out what is left in equal parts, giving nobody more than it asks for. Returns the rest.
local function divide(left, ask)
  while left > 0 do
    local short = {}
    for _, member in ipairs(fleet) do
      if member.due < member[ask] then short[#short + 1] = member end
    end
    if #short == 0 then break end
    local part = math.max(math.floor(left / #short), 1)
    for _, member in ipairs(short) do
      local more = math.min(part, member[ask] - member.due, left)
      member.due, left = member.due + more, left - more
    end
  end
  return left
end
divide(divide(budget, 'needs'), 'wants')

-- Those who hold more than is due to them give it up at their next check-in. Until then the fleet may
-- overdraw its budget by a fifth. A young list may lack instances that are still using their shares.
local share = math.max(math.min(own.due, budget + math.floor(budget / 5) - others_hold), 0)
local is_young = now - birth < YOUNG_MS
if is_young then share = math.min(share, most_if_young) end
local holds = math.max(share, running)
redis.call('HSET', reports, caller, string.format('1 %d %d %d %d %d', own.used, own.needs, own.wants, own.serves, holds))
redis.call('PEXPIRE', members, 60 * GONE_MS)
redis.call('PEXPIRE', reports, 60 * GONE_MS)
return { share, #fleet, serving, others_hold + holds, is_young and 1 or 0 }
