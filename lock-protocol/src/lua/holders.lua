-- Who has the lock that is being worked on. `open` reads that, and `save` writes it back.
--
-- A sole holder is the value of the lock key. From the second on they are a group: the key only sums
-- them up, and each is two members of the queue's set:
--   'h' token value       the holders
--   'e' ends token        to find those that have expired
--
-- Needs: turns.lua. Defines: the state of the lock just below, and the functions on it.

-- `kind` is that of all the holders, or nil. `taken` has a letter for each four seats of a group, and
-- `flipped` those of its letters that have changed, by position. `codec` is the format that they are
-- stored in, and `set` the key of their members. `group_epoch` is the epoch that they all are of.
local kind, capacity, used, taken, flipped, sole, is_group, was_group, is_changed, codec, set, group_epoch
local FOREIGN, NO_SEATS = '?', string.byte('@')

-- A live hold of this epoch. Moments are in milliseconds, but for `since`.
local function new_hold(token, claim, fence, expires, reserved)
  local its_kind, share = match(claim, '^(%l+) (%S+) ')
  local hold = {
    token = token, claim = claim, kind = its_kind, count = 1, of = 0, seats = '', state = 'live',
    epoch = epoch, fence = fence, since = now, expires = expires, reserved = reserved or 0,
  }
  if its_kind == 'permits' then
    local count, of, seats = match(share, '^(%d+)/(%d+):?(%x*)$')
    if not count or #seats % 4 > 0 then return end
    hold.count, hold.of, hold.seats = tonumber(count), tonumber(of), seats
  elseif its_kind ~= 'exclusive' and its_kind ~= 'shared' then
    return
  end
  return hold
end

local function ends(hold)
  return math.max(hold.expires, hold.reserved)
end

local function copy(hold)
  local other = {}
  for field, value in pairs(hold) do other[field] = value end
  return other
end

-- A token's heir has the top bit of its serial number set.
local function heir_of(token)
  local digit = tonumber(sub(token, $SERIAL_AT, $SERIAL_AT), 16) % 8 + 8
  return format('%s%x%s', sub(token, $CLIENT_OF_TOKEN), digit, sub(token, $SERIAL_AT + 1))
end

-- What is left of `hold` without its holder.
local function finished(hold)
  hold = copy(hold)
  hold.token, hold.state, hold.expires, hold.epoch = heir_of(hold.token), 'finished', 0, epoch
  return hold
end

-- Whether `hold` is from before a loss of data, and is free unless its holder takes it back.
local function is_void(hold)
  return hold.epoch ~= epoch and hold.reserved <= now_ms
end

local STATES = { live = true, ticket = true, finished = true }
local V2 = { write = write, expire_set = expire_queue }

function V2.parse(value)
  local token, state, its_epoch, fence, since, expires, reserved, claim =
      match(value, '^$HEAD(%x+) (%l+) (%x+) (%d+) (%d+) (%d+) (%d+) (.*)$')
  local hold = STATES[state] and #token == $TOKEN_BYTES
      and new_hold(token, claim, tonumber(fence), tonumber(expires), tonumber(reserved))
  if hold then hold.state, hold.epoch, hold.since = state, its_epoch, tonumber(since) end
  return hold
end

function V2.value_of(hold)
  return format('$HEAD%s %s %s %d %d %d %d ', hold.token, hold.state, hold.epoch, hold.fence,
    hold.since, hold.expires, hold.reserved) .. hold.claim
end

function V2.id(token) return token end
function V2.from_member(member) return V2.parse(sub(member, $TOKEN_BYTES + 2)) end
function V2.from_expiry(member) return tonumber(sub(member, 2, -$TOKEN_BYTES - 1)), sub(member, -$TOKEN_BYTES) end

function V2.members_of(hold)
  return 'h' .. hold.token .. V2.value_of(hold), format('e%013d%s', ends(hold), hold.token)
end

function V2.parse_summary(value)
  local its_epoch, its_kind, of, in_use, seats = match(value, '^$HEADgroup (%S+) (%l+) (%d+) (%d+) ([@-O]*)$')
  return its_kind, tonumber(of), tonumber(in_use), seats, its_epoch
end

function V2.summary(seats)
  return format('$HEADgroup %s %s %d %d ', closed_for and 'paused' or epoch, kind, capacity, used) .. seats
end

local function find(token)
  if not is_group then return sole and sole.token == token and sole end
  local member = first_member(set, 'h' .. codec.id(token))
  return member and codec.from_member(member)
end

local function all_holds()
  if not is_group then return { sole } end
  local holds = call('ZRANGEBYLEX', set, '[h', '(i')
  for i = 1, #holds do holds[i] = codec.from_member(holds[i]) end
  return holds
end

-- For the seat at this position: the bits of its letter, its own bit, and where the letter is.
local function seat_at(seats, at)
  local seat = tonumber(sub(seats, at, at + 3), 16)
  local position = (seat - seat % 4) / 4 + 1
  return flipped and flipped[position] or (string.byte(taken, position) or NO_SEATS) - NO_SEATS, 2 ^ (seat % 4), position
end

local function taken_now()
  if not flipped then return taken end
  local positions, parts, from = {}, {}, 1
  for position in pairs(flipped) do positions[#positions + 1] = position end
  table.sort(positions)
  local padded = taken .. string.rep('@', positions[#positions] - #taken)
  for i, position in ipairs(positions) do
    parts[i], from = sub(padded, from, position - 1) .. string.char(NO_SEATS + flipped[position]), position + 1
  end
  return table.concat(parts) .. sub(padded, from)
end

local function count_in(hold, sign)
  used = used + sign * hold.count
  -- No later ballot in this call may give the lock a lower fence.
  highest_fence_before = math.max(highest_fence_before, hold.fence or 0)
  for at = 1, #hold.seats, 4 do
    local bits, mask, position = seat_at(hold.seats, at)
    flipped = flipped or {}
    flipped[position] = bits + sign * mask
  end
end

local function can_seat(hold)
  for at = 1, #hold.seats, 4 do
    local bits, mask = seat_at(hold.seats, at)
    if bits % (2 * mask) >= mask then return false end
  end
  return true
end

-- Whether `hold` is of the kind that the holders have, however many they are. Once no client of
-- format 1 is left, a group of that format takes nobody in, so that it ends.
local function mixes(hold)
  return not kind or (kind == hold.kind and kind ~= 'exclusive' and capacity == hold.of and (codec == V2 or has_v1 == 1))
end

local function has_room(hold)
  return not kind or (mixes(hold) and (kind == 'shared' or used + hold.count <= capacity))
end

local function drop(hold)
  if is_group then call('ZREM', set, codec.members_of(hold)) end
  count_in(hold, -1)
  sole, is_changed = nil, true
  if used <= 0 then kind, is_group = nil, false end
end

-- Adds `hold`, in place of `old` if there is one. It loses its seats if others have any of them.
local function put(hold, old)
  if old then count_in(old, -1) end
  if not can_seat(hold) then hold.claim, hold.seats = string.gsub(hold.claim, ':%x+', '', 1), '' end
  count_in(hold, 1)
  kind, capacity, is_changed = hold.kind, hold.of, true
  if hold.fence > counter then counter = hold.fence end
  if not is_group then
    if not sole or sole == old then
      sole, codec, set = hold, V2, queue
      return
    end
    local member, expiry = codec.members_of(sole)
    -- An earlier group whose key has expired, or was deleted, leaves its members behind.
    call('ZREMRANGEBYLEX', set, '[e', '(i')
    call('ZADD', set, '0', member, '0', expiry)
    sole, is_group = nil, true
  end
  local member, expiry = codec.members_of(hold)
  call('ZADD', set, '0', member, '0', expiry)
  if old then
    local old_member, old_expiry = codec.members_of(old)
    if old_expiry ~= expiry then
      call('ZREM', set, old_member, old_expiry)
    elseif old_member ~= member then
      call('ZREM', set, old_member)
    end
  end
end

-- Reads the lock, and writes nothing.
local function read()
  kind, capacity, used, taken, flipped, codec, set = nil, 0, 0, '', nil, V2, queue
  sole, is_group, was_group, is_changed = nil, false, false, false
  local value = try('GET', key)
  if not value then return end
  if type(value) == 'table' then
    if not string.find(value.err, 'WRONGTYPE') then error(value) end
    value = '(not a string)'
  elseif is_v1(value) then
    v1 = v1 or load_v1(now_ms)
    codec, set = v1.codec(key, epoch)
  end
  local its_kind, of, in_use, seats, its_epoch = codec.parse_summary(value)
  if its_kind then
    kind, capacity, used, taken, group_epoch, is_group, was_group = its_kind, of, in_use, seats, its_epoch, true, true
    return
  end
  sole = codec.parse(value)
  if not sole then
    local left = call('PTTL', key)
    sole = { kind = FOREIGN, token = sub(redis.sha1hex(value), 1, $TOKEN_BYTES), count = 1, of = 0, seats = '',
      value = value, epoch = epoch, reserved = 0, expires = left >= 0 and now_ms + left + 1 or math.huge }
  end
  kind, capacity = sole.kind, sole.of
  count_in(sole, 1)
end

local function drop_expired_members()
  while is_group do
    local first = first_member(set, 'e')
    local its_end, token = codec.from_expiry(first or '')
    if first and its_end > now_ms then return end
    local hold = first and find(token)
    if not hold then break end
    drop(hold)
  end
  kind, used, taken, flipped, is_group, is_changed = nil, 0, '', nil, false, true
end

-- Reads the lock. It removes the holds that have expired, and after a pause those that nobody took back.
local function open()
  read()
  if is_group then drop_expired_members() elseif sole and ends(sole) <= now_ms then drop(sole) end
  if closed_for or not kind or (sole and sole.epoch or group_epoch) == epoch then return end
  is_changed = true
  for _, hold in ipairs(all_holds()) do
    if is_void(hold) then drop(hold) elseif hold.epoch ~= epoch then put(finished(hold), hold) end
  end
end

local function save(has_new_place)
  local queue_ends = now_ms + $PLACE_LEASE
  if is_group and (is_changed or has_new_place) then
    local group_ends = codec.from_expiry(call('ZREVRANGEBYLEX', set, '(f', '[e', 'LIMIT', '0', '1')[1])
    codec.write(codec.summary(taken_now(), kind, capacity, used), group_ends)
    codec.expire_set(math.max(group_ends, queue_ends))
    if set == queue then return end
  elseif is_changed and sole then
    codec.write(codec.value_of(sole), ends(sole))
  elseif is_changed then
    call('DEL', key)
    if index then call('ZREM', index, key) end
  end
  if has_new_place or (was_group and not is_group) then expire_queue(queue_ends) end
end
