-- Every operation in full. lock-core's memory store follows the same rules.

local GIVE_WAY, STAND_ASIDE = 1, 2
local FOREIGN_POLL = 25
local has_new_place

-- Whether `place` comes before a token that has this rank, or none. Equal ranks go by token, and
-- Lua's own comparison of strings would follow the server's locale.
local function is_ahead(place, rank, token)
  if sub(place, 10, 25) == token then return false end
  local its_rank, its_client = unpack_bytes('>I8I6', place, 2)
  return rank == 0 or its_rank < rank or (its_rank == rank and its_client < unpack_bytes('>I6', token))
end

-- Lets in the waiters, or only those ahead of `token`, while there is room. Returns the first place
-- that is left, and whether that is still ahead.
local function promote(token, rank)
  while kind ~= 'x' and kind ~= FOREIGN do
    local place = first_place()
    if not place or (token and not is_ahead(place, rank, token)) then return place, false end
    local hold = new_hold(sub(place, 46))
    if not has_room(hold) then return place, true end
    hold.since, hold.fence, hold.expires = now, grant(place)
    put(hold)
    remove(place)
  end
  return nil, true
end

-- A hold from before a loss of data may have been overtaken unseen.
local function predates_loss(hold)
  return hold.since < unpack_bytes('>I8', record, 13)
end

-- Gives `wanted` the lock if that is its due, after any waiters ahead of it. Returns its hold.
local function take(wanted, approach, from, ballot, stance, rank)
  local token, old, first = wanted.token, find(wanted.token), nil
  if old then
    local is_late_ballot = ballot > 0 and ballot <= old.fence
    first = stance == GIVE_WAY and not is_late_ballot and first_place()
    if not first or not is_ahead(first, rank, token) then
      -- An expiry never shrinks, so a holder's old deadline stands when it gets no answer.
      local claim = (is_late_ballot or old.kind ~= wanted.kind) and old.claim or wanted.claim
      local hold = new_hold(claim, math.max(old.fence, ballot), old.since, math.max(expiry_of(old), wanted.expires))
      if predates_loss(old) then hold.fence, hold.since = math.max(next_fence(ballot), ballot), now end
      put(hold, old)
      return hold
    end
    drop(old)
    old = nil
  end
  if approach == 'a' then
    local is_behind
    first, is_behind = promote(token, rank)
    if is_behind or not has_room(wanted) then return end
  else
    local heir = sub(from, 1, 8) .. string.char(128 + string.byte(from, 9) % 128) .. sub(from, 10)
    old = approach == 't' and find(heir) or ((approach == 'b' or ballot > 0) and find(from))
    if not old or old.kind ~= wanted.kind or old.count ~= wanted.count then return end
    if approach == 'b' then
      if old.kind ~= 's' then return end
      old = nil
    elseif predates_loss(old) then
      return
    end
  end
  wanted.fence = next_fence(ballot)
  put(wanted, old)
  if first then remove(sub(first, 10, 25) == token and first or place_of(token)) end
  if first or approach ~= 'a' then promote() end
  return wanted
end

local function acquire(wanted, approach, from, lease, ballot, wants_place, stance, sent, rank)
  if is_late then return LATE end
  if out_of_memory then return FAILED, 0, out_of_memory end
  if not closed_for and kind == 'p' and wanted.kind == 'p' and capacity ~= wanted.of then
    return OTHER_CAPACITY, capacity
  end
  local token, seats, own = wanted.token, wanted.seats, nil
  if stance == STAND_ASIDE or closed_for then
    own = find(token)
    if own and stance == STAND_ASIDE and own.fence < ballot then
      drop(own)
      own = nil
    end
  else
    local hold = take(wanted, approach, from, ballot, stance, rank)
    if hold and hold.seats == seats then return GRANTED, hold.fence end
    if hold then return UNSEATED, 0, taken_now() end
  end
  -- A holder has no place as well, or its release would hand the lock to itself.
  local place
  if wants_place and not own then
    place, has_new_place = enqueue(token, rank, lease, sent, wanted.claim), true
  end
  if closed_for then return RECOVERING, closed_for end

  local ask_in, holder = PLACE_LEASE, token
  if is_group then
    ask_in, holder = time_until((unpack_bytes('>I8', first_member('e'), 2))), sub(first_member('h', '(i'), 2, 17)
  elseif sole then
    ask_in, holder = time_until(expiry_of(sole)), sole.token
  end
  if approach == 't' and is_group then
    local latest = 0
    for _, hold in ipairs(all_holds()) do
      if hold.fence >= latest then latest, holder = hold.fence, hold.token end
    end
  end
  -- Another program's release sends no message, so the first in line looks often.
  if kind == FOREIGN and first_place() == place then ask_in = math.min(ask_in, FOREIGN_POLL) end
  if stance == STAND_ASIDE and has_room(wanted) and first_place() == place then holder = token end
  return BUSY, ask_in, holder
end

-- Removes the holds that cannot have been valid beside `hold`, unless one of them is the later.
-- Permits are not counted here: some that the server remembers may be released already.
local function take_back(hold)
  if mixes(hold) and can_seat(hold) then return true end
  local seats, rivals = {}, {}
  for at = 1, #hold.seats, 2 do seats[sub(hold.seats, at, at + 1)] = true end
  for _, other in ipairs(all_holds()) do
    local clashes = not mixes(hold)
    for at = 1, #other.seats, 2 do clashes = clashes or seats[sub(other.seats, at, at + 1)] end
    if clashes and (other.fence or hold.fence) >= hold.fence then return false end
    if clashes then rivals[#rivals + 1] = other end
  end
  for _, rival in ipairs(rivals) do
    drop(rival)
    -- A writer may have become this reader's companion. Its own renewal will show that.
    if rival.kind ~= 'x' or hold.kind ~= 's' then tell(channel_of(rival.token), 'r' .. rival.token) end
  end
  return true
end

local function renew(hold, refills)
  local old = find(hold.token)
  if old then
    if hold.kind == 'x' and old.kind == 's' then
      hold.kind, hold.claim = 's', HEAD .. 's' .. sub(hold.claim, 6)
    end
    hold.fence, hold.since = math.max(hold.fence, old.fence), old.since
    hold.expires = math.max(hold.expires, expiry_of(old))
    local seats = hold.seats
    put(hold, old)
    if hold.seats ~= seats then
      drop(hold)
      return GONE
    end
    if hold.kind ~= old.kind and not closed_for then promote() end
    return DONE
  end
  if not closed_for and not (refills and has_room(hold) and can_seat(hold)) then return GONE end
  if is_late then return LATE end
  if closed_for and not take_back(hold) then return GONE end
  put(hold)
  remove(place_of(hold.token))
  return DONE
end

-- An heir lasts until it `expires`, or without that for what is left of the lease.
local function release(token, is_forced, heir, expires)
  if expires and expires <= now_ms then heir = nil end
  local old = find(token)
  local earlier_heir = heir and find(heir)
  if old and heir then
    if earlier_heir then drop(earlier_heir) end
    local hold = new_hold(sub(old.claim, 1, 5) .. heir .. sub(old.claim, 22), old.fence, old.since, expires)
    if not expires then hold.since, hold.expires = now, expiry_of(old) end
    put(hold, old)
    -- The lock may be free sooner than the first waiter was told.
    local first = expires and first_place()
    if first then tell(channel_of(sub(first, 10, 25)), 'w' .. sub(first, 10, 25)) end
    return DONE
  end
  if old then drop(old) else remove(place_of(token)) end
  if old and is_forced and old.fence then tell(channel_of(token), 'r' .. token) end
  if not closed_for then promote() end
  return (old or closed_for or earlier_heir) and DONE or GONE
end

local function inspect()
  local waiters = 0
  for _, place in ipairs(call('ZRANGE', queue, '[q', '(r', 'BYLEX')) do
    if unpack_bytes('>I8', place, 26) > now then waiters = waiters + 1 end
  end
  if not kind then return SEEN, waiters end
  local parts = all_holds()
  for i, hold in ipairs(parts) do
    local value = sub(hold.value or value_of(hold), 1, hold.value and 4096 or 65535)
    parts[i] = pack('>c16I2', hold.token, #value) .. value
  end
  return SEEN, waiters, pack('>I8', call('PTTL', key) + 1) .. table.concat(parts)
end

return settle(function(claim, op, flags, lease, sent, fence, rank)
  local flag, stance = flags % 2 == 1, (flags - flags % 2) / 2
  has_new_place = false
  open()
  local code, number, bytes
  if op == 'r' then
    -- Here `fence` is a time on the server's clock, and `rank` is how much it may add to the lease.
    local expires = stance > 0 and math.min(math.max(now_ms + lease, fence), now_ms + lease + rank)
    code = release(sub(claim, 1, 16), flag, #claim > 16 and sub(claim, 17), expires)
  elseif op == 'n' then
    code = renew(new_hold(claim .. origin, fence, now, now_ms + lease), flag)
  elseif op == 'i' then
    code, number, bytes = inspect()
  else
    -- A redemption ('t') and a reader beside another ('b') name the other's token first.
    local from
    if op ~= 'a' then from, claim = sub(claim, 1, 16), sub(claim, 17) end
    local wanted = new_hold(claim .. origin, 0, now, now_ms + lease)
    code, number, bytes = acquire(wanted, op, from, lease, fence, flag, stance, sent, rank)
  end
  save(has_new_place)
  return code, number, bytes
end)
