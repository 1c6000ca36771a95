-- The queue of the lock that is being worked on.
--
-- A queue is a sorted set used as an ordered map, with two members for each place:
--   'q' rank token expires lease sent claim    the places, in order
--   'p' token rank                             to find a token's place

local PLACE_LEASE = 3000
local now_ms = (now - now % 1000) / 1000

local function channel_of(token)
  local prefix = sub(details, -2 - unpack_bytes('>I2', details, #details - 1), -3)
  return prefix .. string.format('%08x%08x', unpack_bytes('>I4I4', token))
end

local function first_member(prefix, limit)
  return call('ZRANGE', queue, '[' .. prefix, limit or '(' .. prefix .. '\255', 'BYLEX', 'LIMIT', '0', '1')[1]
end

local function place_of(token)
  local index = first_member('p' .. token)
  return index and first_member('q' .. sub(index, 18) .. token)
end

local function index_of(place)
  return 'p' .. sub(place, 10, 25) .. sub(place, 2, 9)
end

local function remove(place)
  if place then call('ZREM', queue, place, index_of(place)) end
end

-- The first live place. Lapsed ones before it are removed.
local function first_place()
  while true do
    local place = first_member('q')
    if not place or unpack_bytes('>I8', place, 26) > now then return place end
    remove(place)
  end
end

-- Gives `token` a place, or refreshes the one that it has.
local function enqueue(token, rank, lease, sent, claim)
  local index = first_member('p' .. token)
  local old_rank = index and unpack_bytes('>I8', index, 18)
  if rank == 0 then rank = old_rank or next_fence(0) end
  local head = pack('>c1I8c16', 'q', rank, token)
  local place = head .. pack('>I8I4c8', now + PLACE_LEASE * 1000, lease, sent) .. claim
  -- The set is never left empty: a key that vanishes while its slot migrates cannot be written again.
  if rank == old_rank then
    call('ZREMRANGEBYLEX', queue, '[' .. head, '(' .. head .. '\255')
    call('ZADD', queue, '0', place)
  else
    local old = index and place_of(token)
    call('ZADD', queue, '0', place, '0', index_of(place))
    remove(old)
  end
  return place
end

-- Tells the waiter at `place` that it has the lock, and returns the fence and expiry of its hold.
--
-- A waiter that is not listening may be dead, and gets the lock only for what is left of its place,
-- so any number of dead waiters cost one place's lease in all.
local function grant(place)
  local token, expires, lease, sent = unpack_bytes('>c16I8I4c8', place, 10)
  local channel, fence = channel_of(token), next_fence(0)
  local listeners = try('PUBSUB', 'NUMSUB', channel)[2]
  if not listeners or listeners == 0 then lease = math.min(lease, math.ceil((expires - now) / 1000)) end
  tell(channel, pack('>c1c16I8I4c8', 'g', token, fence, lease, sent))
  return fence, now_ms + lease
end

-- When a waiter should ask again, behind a hold that `expires` then or, if that is negative, never.
local function time_until(expires)
  return expires > 0 and math.min(math.max(expires - now_ms, 0) + 1, PLACE_LEASE) or PLACE_LEASE
end

