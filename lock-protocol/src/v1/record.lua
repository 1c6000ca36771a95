-- Reads format 1's record at `key`. Its TTL makes it go away, unless one of its clients writes it.
--
-- Defines: `read_v1_record`.

local function read_v1_record(key, writes)
  local record = redis.pcall('GET', key)
  if type(record) ~= 'string' then return '' end
  if writes and redis.pcall('PTTL', key) == -1 then redis.pcall('PEXPIRE', key, $V1_RECORD_TTL) end
  return record
end
