-- What usually happens to a lock that has one exclusive holder: others queue, the holder renews, and
-- it hands over. Defining the functions of the files that follow takes longer than any of this.

local reply = settle(function(claim, op, flags, lease, sent, fence, rank)
  if closed_for or is_late or out_of_memory then return end
  local value = try('GET', key)
  if type(value) ~= 'string' or #value < 37 or sub(value, 1, 5) ~= '\255DL\1x' then return end
  local holder = sub(value, 6, 21)

  if op == 'a' and sub(claim, 6, 21) ~= holder then
    if flags % 2 == 1 then
      enqueue(sub(claim, 6, 21), rank, lease, sent, claim .. origin)
      try('PEXPIREAT', queue, now_ms + PLACE_LEASE)
    end
    return BUSY, time_until(call('PEXPIRETIME', key)), holder

  elseif op == 'n' and sub(claim, 1, 21) == sub(value, 1, 21) then
    local ending = sub(value, -16)
    local held_fence, renewed = unpack_bytes('>I8', ending), claim .. origin .. ending
    if fence > held_fence or held_fence > counter then return end
    if try('PEXPIREAT', key, now_ms + lease, 'GT') ~= 1 then return end
    -- Not KEEPTTL: Redis 7.0 has just deleted the key if the script has run past that moment.
    if renewed ~= value then call('SET', key, renewed, 'PXAT', now_ms + lease) end
    return DONE

  elseif op == 'r' and flags == 0 and claim == holder then
    local place = first_place()
    if not place or sub(place, 50, 50) ~= 'x' then return end
    local its_fence, expires = grant(place)
    remove(place)
    call('SET', key, sub(place, 46) .. pack('>I8I8', its_fence, now), 'PXAT', expires)
    return DONE
  end
end)
if reply then return reply end

