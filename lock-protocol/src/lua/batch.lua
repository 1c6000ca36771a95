-- Takes the operations that the quick path has left, one by one, and makes the reply.

local GRANTED, BUSY, RECOVERING, DONE, GONE, SEEN, LATE, FAILED, UNSEATED, OTHER_CAPACITY = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
local details, results, saved_counter = ARGV[3], {}, counter

-- The keys of the lock that is being worked on.
local key, queue

-- They are sent once the lock is saved, so that an error cannot leave a grant with no hold.
local notices, notice_count = {}, 0

local function tell(channel, message)
  notices[notice_count + 1], notices[notice_count + 2] = channel, message .. key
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

-- Gives `run` each operation that is not settled yet. There is no reply if it declines one.
local function settle(run)
  for n = #results + 1, slow_count do
    local i = slow[n]
    key, queue, notice_count = KEYS[i + 1], KEYS[count + 1 + i], 0
    -- An error leaves earlier writes in place, so each operation is isolated from the others.
    local ok, code, number, bytes = pcall(run, ARGV[i + 3], unpack_bytes('>c1BI4c8I8I8', details, i * 30 - 29))
    if not ok then
      code, bytes, notice_count = FAILED, type(code) == 'table' and code.err or tostring(code), 0
    elseif not code then
      return
    end
    for at = 1, notice_count, 2 do try('PUBLISH', notices[at], notices[at + 1]) end
    bytes = bytes or ''
    results[n] = pack('>I2BI8I4', i, code, number or 0, #bytes) .. bytes
  end
  if counter ~= saved_counter then
    stored = record .. pack('>I8', counter)
    call('SET', KEYS[1], stored)
  end
  return request .. pack('>I8I8', now, quick_fence) .. stored .. table.concat(results)
end

