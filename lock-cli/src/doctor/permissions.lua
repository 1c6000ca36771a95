-- Each argument is a command, with spaces between its words. `*` stands for the name in ARGV[1], as a
-- key or as a channel. Returns, for each command, 1 if this login may run it.
local allowed = {}
for index = 2, #ARGV do
  local words = {}
  for word in string.gmatch(ARGV[index], '%S+') do
    words[#words + 1] = word == '*' and ARGV[1] or word
  end
  -- A command that was renamed away raises an error.
  local exists, may = pcall(redis.acl_check_cmd, unpack(words))
  allowed[index - 1] = exists and may and 1 or 0
end
return allowed
