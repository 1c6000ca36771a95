-- Every operation in full. lock-core's memory store follows the same rules.
--
-- Needs: holders.lua.

local FOREIGN_POLL = 25
local has_new_place

-- Whether `place` comes before a token that has this rank, or none. Equal ranks go by token, and
-- Lua's own comparison of strings would follow the server's locale.
local function is_ahead(place, rank, token)
  local its_token, its_rank = sub(place, $TOKEN_OF_PLACE), tonumber(sub(place, $RANK_OF_PLACE))
  if its_token == token then return false end
  return rank == 0 or its_rank < rank
      or (its_rank == rank and tonumber(sub(its_token, 1, 12), 16) < tonumber(sub(token, 1, 12), 16))
end

-- Lets in the waiters, or only those ahead of `token`, while there is room. Returns the first place
-- that is left, and whether that is still ahead.
local function promote(is_handed_over, token, rank)
  while kind ~= 'exclusive' and kind ~= FOREIGN and not closed_for and is_refusing == 0 do
    local place = first_place()
    if not place or (token and not is_ahead(place, rank, token)) then return place, false end
    local hold = new_hold(sub(place, $TOKEN_OF_PLACE), sub(place, $CLAIM_OF_PLACE))
    if not has_room(hold) then return place, true end
    hold.fence, hold.expires = grant(place, is_handed_over)
    put(hold)
    remove(place)
  end
  return nil, true
end

-- `wanted` as a continuation of `old`. An expiry never shrinks, so a holder's old deadline stands when
-- it gets no answer.
local function continue(wanted, old)
  wanted.fence, wanted.since = math.max(wanted.fence, old.fence), old.since
  wanted.expires, wanted.reserved = math.max(wanted.expires, old.expires), math.max(wanted.reserved, old.reserved)
  put(wanted, old)
  return wanted
end

-- The ticket of `from`, or the reader `from`, if `wanted` may enter by it.
local function find_pass(wanted, op, from, ballot, lost_at)
  local old = op == $REDEEM and find(heir_of(from)) or ((op == $READ_BESIDE or ballot > 0) and find(from))
  if not old or old.kind ~= wanted.kind or old.count ~= wanted.count then return end
  if op == $READ_BESIDE then return old.kind == 'shared' and old end
  -- A hold of format 1 names no epoch, so its date has to show that no loss has voided it.
  return old.state ~= 'finished' and (codec == V2 or old.since >= lost_at) and old
end

-- Gives `wanted` the lock if that is its due, after any waiters ahead of it. Returns its hold.
local function take(wanted, op, from, ballot, stance, rank)
  local token, old, first = wanted.token, find(wanted.token), nil
  if old then
    local is_late_ballot = ballot > 0 and ballot <= old.fence
    first = stance == $GIVE_WAY and not is_late_ballot and first_place()
    if not first or not is_ahead(first, rank, token) then
      if is_late_ballot or old.kind ~= wanted.kind then
        local asked = wanted
        wanted = copy(old)
        wanted.expires, wanted.reserved = asked.expires, asked.reserved
      end
      wanted.fence = ballot
      return continue(wanted, old)
    end
    drop(old)
    old = nil
  end
  if op == $ACQUIRE then
    local is_behind
    first, is_behind = promote(false, token, rank)
    if is_behind or not has_room(wanted) then return end
  else
    local _, _, _, _, lost_at = unpack_bytes('>I2c0I2c0I2c0Bc0I8', ARGV[3])
    old = find_pass(wanted, op, from, ballot, lost_at)
    if not old then return end
    if op == $READ_BESIDE then old = nil end
  end
  wanted.fence = next_fence(ballot)
  put(wanted, old)
  if first then remove(sub(first, $TOKEN_OF_PLACE) == token and first or place_of(token)) end
  if first or op ~= $ACQUIRE then promote(false) end
  return wanted
end

local function acquire(wanted, op, from, lease, ballot, wants_place, stance, sent, rank)
  if is_late then return $LATE end
  if is_refusing == 1 then return $REFUSED end
  if out_of_memory then return $FAILED, 0, out_of_memory end
  -- A place would lapse before the pause ends, since its waiter sends nothing until then.
  if closed_for then return $RECOVERING, closed_for end
  if kind == 'permits' and wanted.kind == 'permits' and capacity ~= wanted.of then
    return $OTHER_CAPACITY, capacity
  end
  local token, seats, own = wanted.token, wanted.seats, nil
  if stance == $STAND_ASIDE then
    own = find(token)
    if own and own.fence < ballot then
      drop(own)
      own = nil
    end
  else
    local hold = take(wanted, op, from, ballot, stance, rank)
    if hold and hold.seats == seats then return $GRANTED, hold.fence end
    if hold then return $UNSEATED, 0, taken_now() end
  end
  -- A holder has no place as well, or its release would hand the lock to itself.
  local place
  if wants_place and not own then
    place, has_new_place = enqueue(token, rank, lease, sent, wanted.claim), true
  end

  local ask_in, holder = $PLACE_LEASE, token
  if is_group then
    ask_in = time_until((codec.from_expiry(first_member(set, 'e'))))
    holder = codec.from_member(first_member(set, 'h', '(i')).token
  elseif sole then
    ask_in, holder = time_until(ends(sole)), sole.token
  end
  if op == $REDEEM and is_group then
    local latest = 0
    for _, hold in ipairs(all_holds()) do
      if hold.fence >= latest then latest, holder = hold.fence, hold.token end
    end
  end
  -- The release of another program or format sends no message, so the first in line looks often.
  if (kind == FOREIGN or codec ~= V2) and first_place() == place then ask_in = math.min(ask_in, FOREIGN_POLL) end
  if stance == $STAND_ASIDE and has_room(wanted) and first_place() == place then holder = token end
  return $BUSY, ask_in, holder
end

local function tell_revoked(hold)
  tell(hold.token, codec == V2 and 'revoked ' .. hold.token .. ' ' or codec.revoked(hold.token))
end

-- Removes what is in the way of a hold that is being taken back, unless one of those is the later.
-- Returns whether it has room now.
local function make_room_for(hold)
  if has_room(hold) and can_seat(hold) then return true end
  local seats, rivals = {}, {}
  for at = 1, #hold.seats, 4 do seats[sub(hold.seats, at, at + 3)] = true end
  for _, other in ipairs(all_holds()) do
    local clashes = not mixes(hold)
    for at = 1, #other.seats, 4 do clashes = clashes or seats[sub(other.seats, at, at + 3)] end
    -- One that has not been taken back may be over. If it is not, its own renewal decides.
    if clashes and not is_void(other) and (other.fence or hold.fence) >= hold.fence then return false end
    if clashes or is_void(other) then rivals[#rivals + 1] = other end
  end
  for _, rival in ipairs(rivals) do
    drop(rival)
    -- A writer may have become this reader's companion. Its own renewal will show that.
    if not is_void(rival) and (rival.kind ~= 'exclusive' or hold.kind ~= 'shared') then tell_revoked(rival) end
  end
  return has_room(hold)
end

local function renew(hold, refills)
  local old = find(hold.token)
  if old then
    if hold.kind == 'exclusive' and old.kind == 'shared' then
      hold.kind, hold.claim = 'shared', 'shared' .. sub(hold.claim, #'exclusive' + 1)
    end
    local seats = hold.seats
    if continue(hold, old).seats ~= seats then
      drop(hold)
      return $GONE
    end
    if hold.kind ~= old.kind then promote(true) end
    return $DONE
  end
  if not closed_for and not (refills and has_room(hold) and can_seat(hold)) then return $GONE end
  if is_late then return $LATE end
  if closed_for then
    -- Another client may have restored this very hold's reservation.
    local restored = find(heir_of(hold.token))
    if restored and restored.state == 'finished' then
      hold.reserved = math.max(hold.reserved, restored.reserved)
      drop(restored)
    end
    if not make_room_for(hold) then return $GONE end
  end
  put(hold)
  remove(place_of(hold.token))
  return $DONE
end

-- Puts back `hold`, which is finished, unless it is there or its holder is.
local function restore(hold)
  for _, other in ipairs(all_holds()) do
    if other.reserved > now_ms and heir_of(other.token) == hold.token then
      -- It may still have the TTL from before the server began to evict.
      is_changed = true
      return $DONE
    end
  end
  if is_late then return $LATE end
  if hold.reserved <= now_ms or not (closed_for and make_room_for or has_room)(hold) then return $GONE end
  put(hold)
  return $DONE
end

-- Ends the hold or the place of `token`, and leaves nothing.
local function release(token, old, is_done)
  if old then drop(old) else remove(place_of(token)) end
  promote(old)
  return (old or is_done) and $DONE or $GONE
end

local function leave_ticket(token, heir)
  local old, earlier = find(token), find(heir)
  if not old then return release(token, nil, earlier and earlier.epoch == epoch) end
  if earlier then drop(earlier) end
  local ticket = copy(old)
  ticket.token, ticket.state, ticket.since, ticket.epoch = heir, 'ticket', now, epoch
  put(ticket, old)
  return $DONE
end

-- `wanted` is the finished hold as its client knows it.
local function leave_reservation(token, wanted)
  local old, earlier = find(token), find(wanted.token)
  if not old then
    if closed_for then restore(wanted) end
    return release(token, nil, closed_for or earlier)
  end
  local hold = finished(old)
  hold.reserved = math.max(hold.reserved, wanted.reserved)
  if hold.reserved <= now_ms then return release(token, old) end
  if earlier then drop(earlier) end
  put(hold, old)
  -- The lock may be free sooner than the first waiter was told.
  local first = first_place()
  if first then tell(sub(first, $TOKEN_OF_PLACE), 'wake ' .. sub(first, $TOKEN_OF_PLACE) .. ' ') end
  return $DONE
end

-- Shows the holds as they are stored. The client leaves out those that have expired or are void.
local function inspect()
  read()
  local waiters, parts = v1 and #v1.places(key) or 0, all_holds()
  for _, place in ipairs(call('ZRANGEBYLEX', queue, '[q', '(r')) do
    if time_left_of(place) > 0 then waiters = waiters + 1 end
  end
  for i, hold in ipairs(parts) do
    local value = hold.value and sub(hold.value, 1, $FOREIGN_BYTES) or codec.value_of(hold)
    parts[i] = hold.token .. pack('>I8I4', ends(hold) < math.huge and ends(hold) or 0, #value) .. value
  end
  return $SEEN, waiters, table.concat(parts)
end

return settle(function(token, claim, fence, op, flags, lease, reserve, sent, rank, other)
  if op == $INSPECT then return inspect() end
  local flag, stance = flags % 2 == 1, (flags - flags % 2) / 2
  local wanted = claim > 0 and new_hold(token, ARGV[claim], fence, now_ms + lease, reserve > 0 and now_ms + reserve)
  has_new_place = false
  open()
  local code, number, bytes
  if op == $RELEASE or op == $BREAK then
    local old = find(token)
    if old and old.fence and op == $BREAK then tell_revoked(old) end
    -- During a pause the server may have lost a hold that was valid.
    code = release(token, old, closed_for)
  elseif op == $LEAVE_TICKET then
    code = leave_ticket(token, ARGV[other])
  elseif op == $LEAVE_RESERVATION then
    code = leave_reservation(token, finished(wanted))
  elseif op == $RESTORE then
    code = restore(finished(wanted))
  elseif op == $RENEW then
    code = renew(wanted, flag)
  else
    code, number, bytes = acquire(wanted, op, ARGV[other], lease, fence, flag, stance, sent, rank)
  end
  save(has_new_place)
  -- Format 1's waiters would be a second late for a lock that one of their own has had.
  local place = v1 and op == $BREAK and not kind and not closed_for and v1.places(key)[1]
  if place then tell(v1.hand_over(key, place, next_fence(0))) end
  return code, number, bytes
end)
