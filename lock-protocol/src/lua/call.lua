-- One call carries a batch of operations. The script is v1/holds.lua and this file, followed by
-- quick.lua, batch.lua, queue.lua, turns.lua, holders.lua and locks.lua. docs/stored-format.md
-- describes what it stores, and wire/layout.rs defines each name that starts with a dollar sign.
--
-- KEYS  the record, each operation's lock key, and the index if keys have no TTL
-- ARGV  the header, the operations, the names of other keys, and then the texts that operations share
--
-- The first `releases` operations are releases, and the next `acquires` are acquisitions with one
-- lease, all of different names. Where nobody waits, those take a quick path.
--
-- The script decides nothing about lost data. It only runs if the record is the one that the client
-- has verified. It has no shebang, since one would bar releases, or else allow acquisitions, when
-- memory is full.
--
-- Defines: the header's fields, `now` in microseconds, `now_ms`, `epoch`, `closed_for`, `counter`,
-- `queued_until`, `save_record` and `v1`.

local call, try, pack, unpack_bytes = redis.call, redis.pcall, struct.pack, struct.unpack
local sub, format = string.sub, string.format
local KEYS, ARGV = KEYS, ARGV
local request, count, releases, acquires, writes, is_node, is_voter, is_indexed, is_refusing, has_v1,
    not_after, opens_at, known_counter, lowest_ballot, highest_ballot, quick_lease, expected, replacement =
    unpack_bytes('>c8I2I2I2BBBBBBI8I8I8I8I8I4Bc0Bc0', ARGV[1])
local operations, index = ARGV[2], is_indexed == 1 and KEYS[count + 2]

local time = call('TIME')
local now = time[1] * 1000000 + time[2]
local now_ms = (now - now % 1000) / 1000
local is_late = now > not_after

local record = try('GET', KEYS[1])
if type(record) ~= 'string' then
  if record and not string.find(record.err, 'WRONGTYPE') then return record end
  record = ''
end
local counter, queued_until = tonumber(sub(record, $COUNTER)), tonumber(sub(record, $QUEUED_UNTIL)) or 0
local stamp, epoch = sub(record, $STAMP), sub(expected, $EPOCH_OF_STAMP)

-- A client that only looks, and has verified nothing, expects no stamp. A Cluster slot's record may
-- give way to one of a later epoch, and then any stamp of that epoch will do.
local is_replaced = false
if expected ~= '' and not (counter and counter >= known_counter and (stamp == expected or sub(stamp, $EPOCH_OF_STAMP) == expected)) then
  local its_time = counter and tonumber(sub(stamp, $TIME_OF_STAMP), 16)
  if replacement == '' or (its_time and its_time >= tonumber(sub(expected, $TIME_OF_STAMP), 16)) then
    return request .. '?' .. stamp
  end
  counter, is_replaced = math.max(counter or 0, tonumber(sub(replacement, $COUNTER))), true
  stamp = writes == 1 and sub(replacement, $STAMP) or ''
end
local has_record = counter ~= nil
counter = counter or 0

-- For how long no lock is granted, or nil.
local closed_for = (opens_at > now or is_voter == 0) and math.max(opens_at - now, 0) or nil

local v1 = has_v1 == 1 and load_v1(now_ms)
-- The client would take a counter that it was told of, and that was not saved, for a loss of data.
if v1 and writes == 1 then counter = math.max(counter, v1.counter()) end

-- One step of the counter gives the fence of every quick acquisition, since their names differ. On
-- the node of a quorum each gets the fence of its ballot, if that is above every fence so far.
local highest_fence_before, quick_fence = counter, 0
if writes == 0 then
  -- Nothing is granted.
elseif is_node == 0 or (acquires > 0 and lowest_ballot <= counter) then
  counter = math.max(counter + 1, is_node == 0 and now or highest_ballot)
  highest_fence_before, quick_fence = counter, counter
elseif acquires > 0 then
  counter = highest_ballot
end

-- Returns the server's error, if there is one.
local function save_record()
  local result = is_replaced and try('SET', KEYS[1], replacement)
  if result and result.err then return result.err end
  result = try('SETRANGE', KEYS[1], $COUNTER_OFFSET, format('%016d %013d', counter, queued_until))
  if type(result) == 'table' then return result.err end
  is_replaced = false
  if v1 then v1.save_counter(counter) end
end

-- This write comes first. A replica is refused before it can give a stale answer.
local out_of_memory = writes == 1 and has_record and save_record()
if out_of_memory then
  if not string.find(out_of_memory, 'OOM ') then return redis.error_reply(out_of_memory) end
  -- After one write that needs no memory, a script may write on. Only acquisitions are refused.
  call('PERSIST', KEYS[1])
  save_record()
end
