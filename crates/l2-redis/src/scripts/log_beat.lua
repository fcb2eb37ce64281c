-- A heartbeat. Its own arguments are named below, and events for the log follow them. It returns the
-- log's state, in the order in which `log/reply.rs` reads it.

-- For this long after its last notice, a namespace is taken to have writers in other programs.
local OTHER_WRITERS_MS = 7 * 86400000

local own = OWN_ARGUMENTS
local role, leaves_after = ARGV[own], ARGV[own + 1] + 0
local page_bytes, must_publish, is_witness = ARGV[own + 2] + 0, ARGV[own + 3] == '1', ARGV[own + 4] == '1'
local own_lag, expected_voids, voids = ARGV[own + 5] + 0, ARGV[own + 6], ARGV[own + 7]
local expected_until, relay, heard_from, heard_until = ARGV[own + 8], ARGV[own + 9], ARGV[own + 10], ARGV[own + 11]

if own_lag > lag then
  lag = own_lag
  redis.call('ZADD', TAGS, -lag, '#lag')
end
if voids ~= '' and state.voids == expected_voids then set('voids', voids) end
if is_witness and is_same_epoch then set('unwitnessed', 0) end

-- Other programs' notices. Of several instances that take over as the relay, only the first logs them.
local is_accepted = expected_until == '' or expected_until + 0 == state.heard_until and (state.relay == caller or heard_until + 0 > state.heard_until or state.relay == '0')
if is_accepted then
  for i = own + 12, #ARGV do append(ARGV[i]) end
  if #ARGV >= own + 12 then set('relayed_at', now) end
  if expected_until ~= '' then
    -- Such a program deletes its own entry, but only its notice voids the values that were made from it.
    local was_unheard = heard_from + 0 ~= state.heard_from
    if was_unheard and state.heard_until > 0 and now - (state.relayed_at or 0) < OTHER_WRITERS_MS then append('0 doubt') end
    set('relay', relay) set('heard_from', heard_from + 0) set('heard_until', heard_until + 0)
  end
end

local is_member = role == 'member' and is_same_epoch
if is_member then
  -- A newcomer is not trusted until it has applied all that is logged by now, so nobody waits for that.
  local acknowledged = math.max(applied_by(caller) or state.latest, applied)
  redis.call('ZADD', MEMBERS, acknowledged, caller, STAMPS + state.stamp, '~' .. caller)
elseif role == 'leaving' and last_stamp_of(caller) <= leaves_after then
  -- The stamp keeps a heartbeat that arrives late from undoing a later one.
  remove_member(caller)
end
local last_member, slowest, second = finish(must_publish)

local previous, tags_changed, page = 0, 0, {}
if page_bytes > 0 then
  previous = tonumber(redis.call('ZRANGE', LINES, applied, 0, 'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')[2]) or 0
  tags_changed = math.max(tag_score_at(-1), tag_fact('#floor') or 0)
  local after, bytes = applied, 0
  while after < state.latest and bytes < page_bytes do
    -- As many as will fit, if they are like those so far.
    local count = #page == 0 and 4 or math.min(math.ceil((page_bytes - bytes) * #page / bytes), 2 * #page, 256)
    local lines = redis.call('ZRANGE', LINES, '(' .. text(after), '+inf', 'BYSCORE', 'LIMIT', 0, count)
    if #lines == 0 then break end
    for _, line in ipairs(lines) do
      if bytes >= page_bytes then break end
      page[#page + 1], bytes = line, bytes + #line
    end
    after = page[#page]:match('^%d+') + 0
  end
  -- The sweep needs this command. A user who lacks it is to find out at the start.
  if applied == 0 then redis.call('ZREMRANGEBYRANK', LINES, 1, 0) end
end

return {
  state.birth, state.epoch, state.stamp, state.latest, state.published, state.settled, last_member,
  state.swept, state.watermarked, state.watermarked_at, state.cleared, state.voids,
  tags_birth, lag,
  is_recovering() and 1 or 0, state.unwitnessed, state.last_seen or 0,
  is_member and 1 or 0, slowest == UNKNOWN and 1 or 0,
  slowest == caller and math.max(second - applied, 0) or 0,
  state.relay, state.heard_from, state.heard_until, is_accepted and 1 or 0,
  previous, tags_changed, state.unlisted or 0, state.lost or 0,
  state.restored_from or 0, state.restored_to or 0, table.concat(page, '\n'),
}
