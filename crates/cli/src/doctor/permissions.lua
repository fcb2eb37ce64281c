-- Says, without running them, whether this user may run the command lines in ARGV.
-- Returns for each 1 if so, 0 if not, and -1 if the server has no such command.
local answers = {}
for i, line in ipairs(ARGV) do
  local words = {}
  for word in line:gmatch('%S+') do words[#words + 1] = word end
  local exists, allowed = pcall(redis.acl_check_cmd, unpack(words))
  answers[i] = exists and (allowed and 1 or 0) or -1
end
return answers
