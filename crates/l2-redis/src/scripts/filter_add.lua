-- Adds the keys in ARGV to the live filter and to the one being built.
for field, bitmap in pairs({ filter = LIVE, next = NEXT }) do
  local filter, whole = open(field, bitmap)
  local new = 0
  for i = 1, whole and #ARGV or 0 do
    local known = true
    for _, bit in ipairs(places(filter, ARGV[i])) do
      local was = redis.pcall('SETBIT', bitmap, bit, 1)
      known, whole = known and was == 1, whole and type(was) == 'number'
    end
    if not known then new = new + 1 end
  end
  -- A filter that lacks a key must never reject again, and a lost bitmap must not grow back.
  if filter and not whole then
    redis.call('HDEL', record, field)
  elseif new > 0 then
    redis.call('HINCRBY', record, field .. '_keys', new)
  end
end
return 1
