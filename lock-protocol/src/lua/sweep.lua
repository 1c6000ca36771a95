-- Deletes keys that have no TTL and have expired.
--
-- KEYS  the index, and then keys that it listed as expired a moment ago
-- ARGV  what the key of a queue starts with

local call = redis.call
local time = call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
for i = 2, #KEYS do
  local key = KEYS[i]
  local ends = tonumber(call('ZSCORE', KEYS[1], key))
  if ends and ends <= now_ms then
    call('ZREM', KEYS[1], key)
    -- Another program may have the key by now.
    local value = redis.pcall('GET', key)
    local is_ours = string.sub(key, 1, #ARGV[1]) == ARGV[1]
        or (type(value) == 'string' and string.sub(value, 1, #'$HEAD') == '$HEAD')
    if is_ours and call('PTTL', key) == -1 then call('DEL', key) end
  end
end
return 0
