-- Takes the operations that the quick path has left, one by one, and makes the reply.
--
-- Needs: quick.lua. Defines: `key` and `queue`, of the lock that is being worked on, `channel_of`,
-- `tell`, `next_fence`, `write` and `settle`.

local results, saved_counter, saved_queued_until = {}, counter, queued_until
local key, queue

-- They are sent once the lock is saved, so that an error cannot leave a grant with no hold.
local notices, notice_count = {}, 0

local function channel_of(token)
  local _, _, channel_prefix = unpack_bytes('>I2c0I2c0I2c0', ARGV[3])
  return channel_prefix .. sub(token, $CLIENT_OF_TOKEN)
end

-- Sends `message` and the lock's key to the client that `token` belongs to.
local function tell(token, message)
  notices[notice_count + 1], notices[notice_count + 2] = channel_of(token), message .. key
  notice_count = notice_count + 2
end

-- If the quick path granted nothing, its step of the counter serves here, and is saved already.
local is_step_spare = is_node == 0 and quick <= releases

local function next_fence(ballot)
  if ballot > highest_fence_before then return ballot end
  if is_step_spare and counter == saved_counter then is_step_spare = false else counter = counter + 1 end
  highest_fence_before = counter
  return counter
end

-- Sets the lock's key, to go away when it `ends`. A server that evicts spares only keys with no TTL.
local function write(value, ends)
  if index then
    call('SET', key, value)
    call('ZADD', index, ends, key)
  else
    call('SET', key, value, 'PX', math.max(ends - now_ms, 1))
  end
end

-- Gives `run` each operation that is not settled yet. There is no reply if it declines one.
local function settle(run)
  for n = #results + 1, slow_count do
    local i = slow[n]
    key, notice_count = KEYS[i + 1], 0
    queue = queues and queues[i] or queue_of(key)
    -- An error leaves earlier writes in place, so each operation is isolated from the others.
    local ok, code, number, bytes = pcall(run, unpack_bytes($OPERATION, operations, (i - 1) * $OPERATION_BYTES + 1))
    if not ok then
      code, bytes, notice_count = $FAILED, type(code) == 'table' and code.err or tostring(code), 0
    elseif not code then
      return
    end
    for at = 1, notice_count, 2 do try('PUBLISH', notices[at], notices[at + 1]) end
    bytes = bytes or ''
    results[n] = pack('>I2BI8I4', i, code, number or 0, #bytes) .. bytes
  end
  if has_record and (counter ~= saved_counter or queued_until ~= saved_queued_until) then save_record() end
  return pack('>c8c1I8I8I8Bc0', request, '=', now, quick_fence, counter, #stamp, stamp) .. table.concat(results)
end
