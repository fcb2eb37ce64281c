-- Moves the tag mark of an entry, KEYS[1], if it is still the entry that was checked.
-- ARGV: its checksum, and the bytes from the new checksum to the end of the new mark.
if redis.pcall('GETRANGE', KEYS[1], 22, 29) ~= ARGV[1] then return 0 end
redis.call('SETRANGE', KEYS[1], 22, ARGV[2])
return 1
