-- One call carries a batch of operations. The script is this file followed by record.lua,
-- quick.lua, batch.lua, queue.lua, turns.lua, holders.lua and locks.lua. docs/stored-format.md
-- describes what it stores, and wire/ what it is sent.
--
-- KEYS  the record, then each operation's lock key, then each operation's queue key
-- ARGV  the header, the record as the client last saw it, the details, then each operation's claim,
--       or for a release its token
--
-- The first `releases` operations are releases, and the next `acquires` are acquisitions with one
-- lease, all of different names. Where nobody waits, those take a quick path.
--
-- Moments are microseconds on the server's clock, and leases are milliseconds. The script has no
-- shebang, since one would bar releases, or else allow acquisitions, when memory is full.

local call, sub, unpack_bytes = redis.call, string.sub, struct.unpack
local KEYS, ARGV = KEYS, ARGV
local request, count, releases, acquires = unpack_bytes('>c8I2I2I2', ARGV[1])

local quick, queues = releases + acquires, 0
if quick > 0 then queues = call('EXISTS', unpack(KEYS, count + 2, count + 1 + quick)) end
if queues == quick then quick = 0 end

local slow, slow_count, freed, freed_count = {}, 0, nil, 0
if quick > 0 and releases > 0 then
  -- The values make way for the keys to delete, which saves a table.
  freed = call('MGET', unpack(KEYS, 2, releases + 1))
  for i = 1, releases do
    local value = freed[i]
    if value and sub(value, 6, 21) == ARGV[i + 3]
        and (queues == 0 or call('EXISTS', KEYS[count + 1 + i]) == 0) then
      freed_count = freed_count + 1
      freed[freed_count] = KEYS[i + 1]
    else
      slow_count = slow_count + 1
      slow[slow_count] = i
    end
  end
  -- Nothing is granted, so neither the time nor the record matters.
  if freed_count == count then
    call('DEL', unpack(freed))
    return request
  end
end

local try, pack = redis.pcall, struct.pack
local check, is_node, not_after, known_counter, lowest_ballot, highest_ballot, quick_lease, origin =
    unpack_bytes('>BBI8I8I8I8Bc0I2c0', ARGV[1], 15)

local time = call('TIME')
local now = time[1] * 1000000 + time[2]
local is_late = not_after > 0 and now > not_after

