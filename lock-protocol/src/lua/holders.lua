-- Who has the lock that is being worked on. `open` reads that, and `save` writes it back.
--
-- A sole holder is the value of the lock key. From the second on they are a group: the key only sums
-- them up, and each is two members of the queue's set:
--   'h' token expires claim fence since        the holders
--   'e' expires token                          to find those that have expired
-- Here a moment of expiry is in milliseconds.

local HEAD, FOREIGN = '\255DL\1', '?'

-- `kind` is that of all the holders, or nil. `taken` has a bit for each seat of a group, and
-- `flipped` those of its bytes that have changed, by position.
local kind, capacity, used, taken, flipped, sole, is_group, was_group, is_changed

local function new_hold(claim, fence, since, expires)
  local its_kind, token = unpack_bytes('>c1c16', claim, 5)
  local count, of, seats = 1, 0, ''
  if its_kind == 'p' then count, of, seats = unpack_bytes('>I2I2I2c0', claim, 22) end
  return {
    kind = its_kind, token = token, count = count, of = of, seats = seats,
    claim = claim, fence = fence, since = since, expires = expires,
  }
end

local function from_value(value, expires)
  local fence, since = unpack_bytes('>I8I8', value, #value - 15)
  return new_hold(sub(value, 1, -17), fence, since, expires)
end

local function value_of(hold)
  return hold.claim .. pack('>I8I8', hold.fence, hold.since)
end

local function from_member(member)
  return member and from_value(sub(member, 26), (unpack_bytes('>I8', member, 18)))
end

local function members_of(hold)
  local expires = pack('>I8', hold.expires)
  return 'h' .. hold.token .. expires .. value_of(hold), 'e' .. expires .. hold.token
end

local function expiry_of(hold)
  hold.expires = hold.expires or call('PEXPIRETIME', key)
  return hold.expires
end

local function find(token)
  if is_group then return from_member(first_member('h' .. token)) end
  return sole and sole.token == token and sole
end

local function all_holds()
  if not is_group then return { sole } end
  local holds = call('ZRANGE', queue, '[h', '(i', 'BYLEX')
  for i = 1, #holds do holds[i] = from_member(holds[i]) end
  return holds
end

-- For the seat at this position: its byte, its bit, and where the byte is in `taken`.
local function seat_at(seats, at)
  local seat = unpack_bytes('>I2', seats, at)
  local index = (seat - seat % 8) / 8 + 1
  return flipped and flipped[index] or string.byte(taken, index) or 0, 2 ^ (seat % 8), index
end

local function taken_now()
  if not flipped then return taken end
  local indexes, parts, from = {}, {}, 1
  for index in pairs(flipped) do indexes[#indexes + 1] = index end
  table.sort(indexes)
  local padded = taken .. string.rep('\0', indexes[#indexes] - #taken)
  for i, index in ipairs(indexes) do
    parts[i], from = sub(padded, from, index - 1) .. string.char(flipped[index]), index + 1
  end
  return table.concat(parts) .. sub(padded, from)
end

local function count_in(hold, sign)
  used = used + sign * hold.count
  for at = 1, #hold.seats, 2 do
    local byte, mask, index = seat_at(hold.seats, at)
    flipped = flipped or {}
    flipped[index] = byte + sign * mask
  end
end

local function can_seat(hold)
  for at = 1, #hold.seats, 2 do
    local byte, mask = seat_at(hold.seats, at)
    if byte % (2 * mask) >= mask then return false end
  end
  return true
end

-- Whether `hold` is of the kind that the holders have, however many they are.
local function mixes(hold)
  return not kind or (kind == hold.kind and kind ~= 'x' and capacity == hold.of)
end

local function has_room(hold)
  return not kind or (mixes(hold) and (kind == 's' or used + hold.count <= capacity))
end

local function drop(hold)
  if is_group then call('ZREM', queue, members_of(hold)) end
  count_in(hold, -1)
  sole, is_changed = nil, true
  if used <= 0 then kind, is_group = nil, false end
end

-- Adds `hold`, in place of `old` if there is one. It loses its seats if others have any of them.
local function put(hold, old)
  if old then count_in(old, -1) end
  if not can_seat(hold) then
    hold.claim, hold.seats = sub(hold.claim, 1, 25) .. '\0\0' .. sub(hold.claim, 28 + #hold.seats), ''
  end
  count_in(hold, 1)
  kind, capacity, is_changed = hold.kind, hold.of, true
  if hold.fence > counter then counter = hold.fence end
  if not is_group then
    if not sole or sole == old then
      sole = hold
      return
    end
    expiry_of(sole)
    local member, expiry = members_of(sole)
    -- An earlier group whose key has expired, or was deleted, leaves its members behind.
    call('ZREMRANGEBYLEX', queue, '[e', '(i')
    call('ZADD', queue, '0', member, '0', expiry)
    sole, is_group = nil, true
  end
  local member, expiry = members_of(hold)
  call('ZADD', queue, '0', member, '0', expiry)
  if old then
    local old_member, old_expiry = members_of(old)
    if old_expiry ~= expiry then
      call('ZREM', queue, old_member, old_expiry)
    elseif old_member ~= member then
      call('ZREM', queue, old_member)
    end
  end
end

local function open_group(value)
  kind, capacity, used = unpack_bytes('>c1I2I4', value, 6)
  taken, is_group, was_group = sub(value, 13), true, true
  while is_group do
    local first = first_member('e')
    if first and unpack_bytes('>I8', first, 2) >= now_ms then return end
    local hold = first and find(sub(first, 10))
    if not hold then break end
    drop(hold)
  end
  kind, used, taken, flipped, is_group, is_changed = nil, 0, '', nil, false, true
end

local function open()
  kind, capacity, used, taken, flipped = nil, 0, 0, '', nil
  sole, is_group, was_group, is_changed = nil, false, false, false
  local value = try('GET', key)
  if not value then return end
  if type(value) == 'table' then
    if not string.find(value.err, 'WRONGTYPE') then error(value) end
    value = '(not a string)'
  end
  local its_kind = sub(value, 1, 4) == HEAD and sub(value, 5, 5)
  if its_kind == 'g' and #value >= 12 then return open_group(value) end
  if #value >= 37 and (its_kind == 'x' or its_kind == 's'
      or (its_kind == 'p' and #value >= 43 + unpack_bytes('>I2', value, 26))) then
    sole = from_value(value)
  else
    sole = { kind = FOREIGN, token = sub(redis.sha1hex(value), 1, 16), count = 1, of = 0, seats = '', value = value }
  end
  kind, capacity = sole.kind, sole.of
  count_in(sole, 1)
end

local function save(has_new_place)
  local queue_expires = now_ms + PLACE_LEASE
  if is_group and (is_changed or has_new_place) then
    local last = call('ZRANGE', queue, '(f', '[e', 'BYLEX', 'REV', 'LIMIT', '0', '1')[1]
    local expires = unpack_bytes('>I8', last, 2)
    call('SET', key, pack('>c4c1c1I2I4', HEAD, 'g', kind, capacity, used) .. taken_now(), 'PXAT', expires)
    call('PEXPIREAT', queue, math.max(expires, queue_expires))
    return
  elseif is_changed and sole then
    call('SET', key, value_of(sole), 'PXAT', sole.expires)
  elseif is_changed then
    call('DEL', key)
  end
  -- The set may be gone, which is an error while its slot migrates.
  if has_new_place or (was_group and not is_group) then try('PEXPIREAT', queue, queue_expires) end
end

