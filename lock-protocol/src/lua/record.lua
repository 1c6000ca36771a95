-- Reads a record, for the client to decide about.
--
-- KEYS  the record
-- ARGV  a placeholder, or nothing if the client only looks; the stamp that the client knows; its
--       trust in ms; whether it offers to sweep; and the key of format 1's record
--
-- Returns the time, the record (its head alone if the stamp is known), the number of the sweep that
-- the client is to do or -1, and format 1's record.

local call, try, sub, format = redis.call, redis.pcall, string.sub, string.format
local placeholder, known_stamp, trust, offers_sweep = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4] == '1'
local time = call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)

local stored = try('GET', KEYS[1])
if type(stored) == 'table' and not string.find(stored.err, 'WRONGTYPE') then return stored end
local record = type(stored) == 'string' and stored or ''
if (tonumber(string.match(record, '^distlock/(%d+) ')) or 0) > $VERSION then
  return redis.error_reply('ERR this prefix is in use by a newer version of distlock')
end

-- A record is replaced by compare-and-set. The placeholder gives a missing one a stamp to compare,
-- so that a flush between this look and that write cannot go unnoticed.
if not string.find(record, $RECORD_PATTERN) then
  record = stored and '$DAMAGED' or ''
  if placeholder ~= '' then
    record = placeholder .. record
    -- After one write that needs no memory, a script may write on a server that is full.
    call('PERSIST', KEYS[1])
    call('SET', KEYS[1], record)
  end
end

local function set_field(offset, text)
  try('PERSIST', KEYS[1])
  try('SETRANGE', KEYS[1], offset, text)
  record = sub(record, 1, offset) .. text .. sub(record, offset + #text + 1)
end

local sweep = -1
if placeholder ~= '' then
  local trust_until = now_ms + trust + $TRUST_INTERVAL
  if trust > 0 and trust_until > tonumber(sub(record, $TRUST_UNTIL)) then
    set_field($TRUST_UNTIL_OFFSET, format('%013d %08d', trust_until, trust))
  end
  -- Clients take turns, so that sweeping costs the same however many there are.
  if offers_sweep and math.abs(now_ms - sub(record, $SWEPT_AT)) >= $SWEEP_INTERVAL then
    sweep = (sub(record, $SWEEPS) + 1) % 1000000
    set_field($SWEPT_AT_OFFSET, format('%013d %06d', now_ms, sweep))
  end
end

if sub(record, $STAMP) == known_stamp then record = sub(record, 1, $BODY_OFFSET) end
return { time[1], time[2], record, sweep, read_v1_record(ARGV[5], placeholder ~= '') }
