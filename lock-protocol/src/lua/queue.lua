-- The queue of the lock that is being worked on.
--
-- A queue is a sorted set used as an ordered map, with two members for each place:
--   'q' rank token expires lease sent claim    the places, in order
--   'p' token rank                             to find a token's place
--
-- Needs: batch.lua. Defines: the functions below.

local function first_member(set, prefix, limit)
  return call('ZRANGEBYLEX', set, '[' .. prefix, limit or '(' .. prefix .. '\255', 'LIMIT', '0', '1')[1]
end

local function place_of(token)
  local entry = first_member(queue, 'p' .. token)
  return entry and first_member(queue, 'q' .. sub(entry, $RANK_OF_ENTRY) .. token)
end

local function entry_of(place)
  return 'p' .. sub(place, $TOKEN_OF_PLACE) .. sub(place, $RANK_OF_PLACE)
end

local function remove(place)
  if place then call('ZREM', queue, place, entry_of(place)) end
end

local function time_left_of(place)
  return sub(place, $EXPIRY_OF_PLACE) - now_ms
end

-- The first live place. Lapsed ones before it are removed.
--
-- So are those from before the pause. Old data may bring back a place that its waiter has left.
local function first_place()
  while true do
    local place = first_member(queue, 'q')
    if not place then return nil end
    local left = time_left_of(place)
    if left > 0 and (now_ms + left - $PLACE_LEASE + 1) * 1000 > opens_at then return place end
    remove(place)
  end
end

-- Has the queue's set go away when it `ends`. It may be gone, which is an error while its slot migrates.
local function expire_queue(ends)
  if index then
    try('PERSIST', queue)
    call('ZADD', index, ends, queue)
  else
    try('PEXPIREAT', queue, ends)
  end
end

-- Gives `token` a place, or refreshes the one that it has.
local function enqueue(token, rank, lease, sent, claim)
  local entry = first_member(queue, 'p' .. token)
  local old_rank = entry and tonumber(sub(entry, $RANK_OF_ENTRY))
  if rank == 0 then rank = old_rank or next_fence(0) end
  queued_until = math.max(queued_until, now_ms + $PLACE_LEASE)
  local head = format('q%016d%s', rank, token)
  local place = format('%s%013d%010d%s', head, now_ms + $PLACE_LEASE, lease, sent) .. claim
  -- The set is never left empty: a key that vanishes while its slot migrates cannot be written again.
  if rank == old_rank then
    call('ZREMRANGEBYLEX', queue, '[' .. head, '(' .. head .. '\255')
    call('ZADD', queue, '0', place)
  else
    local old = entry and place_of(token)
    call('ZADD', queue, '0', place, '0', entry_of(place))
    remove(old)
  end
  return place
end

-- Tells the waiter at `place` that it has the lock, and returns the fence and expiry of its hold.
--
-- A waiter that is not listening may be dead, and gets the lock only for what is left of its place,
-- so any number of dead waiters cost one place's lease in all.
--
-- A lock that was found free may have been lost since this client last verified the server. Its
-- waiter is only woken, so that it asks, and verifies the server in doing so.
local function grant(place, is_handed_over)
  local token, lease, fence = sub(place, $TOKEN_OF_PLACE), tonumber(sub(place, $LEASE_OF_PLACE)), next_fence(0)
  local listeners = try('PUBSUB', 'NUMSUB', channel_of(token))[2]
  if not listeners or listeners == 0 then lease = math.min(lease, time_left_of(place)) end
  if is_handed_over or is_node == 1 then
    tell(token, format('granted %s %d %d %s ', token, fence, lease, sub(place, $SENT_OF_PLACE)))
  else
    tell(token, 'wake ' .. token .. ' ')
  end
  return fence, now_ms + lease
end

-- When a waiter should ask again, behind a hold that `ends` then or, without that, never.
local function time_until(ends)
  return ends and math.min(math.max(ends - now_ms, 0) + 1, $PLACE_LEASE) or $PLACE_LEASE
end
