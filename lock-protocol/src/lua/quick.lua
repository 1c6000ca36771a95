-- Takes and frees, in bulk, the locks that nobody waits for. Only what is not settled here is
-- mentioned in the reply.
--
-- Needs: call.lua. Defines: `slow`, the operations that are left, `quick` and `queue_of`.

local function queue_of(key)
  local prefix, queue_prefix = unpack_bytes('>I2c0I2c0', ARGV[3])
  return queue_prefix .. sub(key, #prefix + 1)
end

local quick, slow, slow_count = releases + acquires, {}, 0
if closed_for or is_late or out_of_memory or is_refusing == 1 then quick = releases end

-- The record says whether anybody waits at all, so that most calls need not name a queue.
local queues
if quick > 0 and queued_until > now_ms then
  queues = {}
  for i = 1, quick do queues[i] = queue_of(KEYS[i + 1]) end
  local existing = try('EXISTS', unpack(queues))
  if existing == 0 then queues = nil elseif existing == quick or type(existing) == 'table' then quick = 0 end
end

if quick > 0 and releases > 0 then
  -- The values make way for the keys to delete, which saves a table.
  local freed, freed_count = call('MGET', unpack(KEYS, 2, releases + 1)), 0
  for i = 1, releases do
    local value, at = freed[i], (i - 1) * $OPERATION_BYTES
    if value and sub(value, $TOKEN_OF_VALUE) == sub(operations, at + 1, at + $TOKEN_BYTES)
        and not (queues and call('EXISTS', queues[i]) == 1) then
      freed_count = freed_count + 1
      freed[freed_count] = KEYS[i + 1]
    else
      slow_count = slow_count + 1
      slow[slow_count] = i
    end
  end
  if freed_count > 0 then
    call('DEL', unpack(freed, 1, freed_count))
    if index then call('ZREM', index, unpack(freed, 1, freed_count)) end
  end
end

if quick > releases then
  local expires, lease = format('%d', now_ms + quick_lease), format('%d', quick_lease)
  local before, after = ' live ' .. epoch .. ' ', format(' %d %s 0 ', now, expires)
  local middle, entries = before .. format('%d', quick_fence) .. after, index and {}
  for i = releases + 1, quick do
    local key, token, claim, ballot = KEYS[i + 1], unpack_bytes($QUICK_OPERATION, operations, (i - 1) * $OPERATION_BYTES + 1)
    if quick_fence == 0 then middle = before .. format('%d', ballot) .. after end
    local value, is_set = '$HEAD' .. token .. middle .. ARGV[claim], false
    if queues and call('EXISTS', queues[i]) == 1 then
      -- Somebody is ahead.
    elseif index then
      is_set = call('SET', key, value, 'NX')
      if is_set then entries[#entries + 1] = expires; entries[#entries + 1] = key end
    else
      is_set = call('SET', key, value, 'NX', 'PX', lease)
    end
    if not is_set then
      slow_count = slow_count + 1
      slow[slow_count] = i
    end
  end
  if index and #entries > 0 then call('ZADD', index, unpack(entries)) end
end

if slow_count == 0 and quick == count then
  return pack('>c8c1I8I8I8Bc0', request, '=', now, quick_fence, counter, #stamp, stamp)
end

for i = quick + 1, count do
  slow_count = slow_count + 1
  slow[slow_count] = i
end
