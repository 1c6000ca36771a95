-- What usually happens to a lock that has one exclusive holder: others queue, the holder renews, and
-- it hands over. Defining the functions of the files that follow takes longer than any of this.
--
-- Needs: queue.lua. Defines: `match`.

local match = string.match
local reply = writes == 1 and not (closed_for or is_late or out_of_memory or is_refusing == 1)
    and settle(function(token, claim, fence, op, flags, lease, reserve, sent, rank)
  local value = try('GET', key)
  if type(value) ~= 'string' or reserve > 0 then return end
  local holder, its_epoch, held_fence, since, expires =
      match(value, '^$HEAD(%x+) live (%x+) (%d+) (%d+) (%d+) 0 exclusive ')
  if its_epoch ~= epoch or expires - now_ms <= 0 then return end

  if op == $ACQUIRE and token ~= holder then
    if flags % 2 == 1 then
      enqueue(token, rank, lease, sent, ARGV[claim])
      expire_queue(now_ms + $PLACE_LEASE)
    end
    return $BUSY, time_until(tonumber(expires)), holder

  elseif op == $RENEW and token == holder and sub(ARGV[claim], 1, 1) == 'e' then
    if fence > held_fence + 0 or held_fence + 0 > counter then return end
    expires = math.max(expires, now_ms + lease)
    write(format('$HEAD%s live %s %s %s %d 0 ', token, epoch, held_fence, since, expires) .. ARGV[claim], expires)
    return $DONE

  elseif op == $RELEASE and token == holder then
    local place = first_place()
    local its_claim = place and sub(place, $CLAIM_OF_PLACE)
    if not place or sub(its_claim, 1, 1) ~= 'e' then return end
    fence, expires = grant(place, true)
    remove(place)
    write(format('$HEAD%s live %s %d %d %d 0 ', sub(place, $TOKEN_OF_PLACE), epoch, fence, now, expires) .. its_claim, expires)
    return $DONE
  end
end)
if reply then return reply end
