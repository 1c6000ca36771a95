-- The record holds the fence counter, and finds out whether the server has forgotten any locks.

local stored = try('GET', KEYS[1])
local record, counter = false, 0
if type(stored) == 'string' and #stored == 90 then
  record, counter = unpack_bytes('>c82I8', stored)
end

-- For how long no lock is granted, or nil.
local closed_for

-- The client asks for a full check (0) if it knows of a grace, or the server's identity is due.
-- Otherwise it is enough that the record is as the client remembers it (1), or, for a Cluster slot,
-- that it is of the same server as the node's record and has no grace of its own (2).
if not (record and (check == 1 and record == ARGV[2] and counter >= known_counter
    or check == 2 and sub(record, 43) == sub(ARGV[2], 43) and sub(record, 1, 4) == '\255DR\1'
      and unpack_bytes('>I8', record, 21) <= now)) then
  local LAYOUT, MAGIC = '>c4I8I8I8I4I8BBc16c16c8', '\255DR\1'
  local ADMITTED, BLANK, AMNESIC = 0, 1, 2
  local DECIDES, FOLLOWS = 0, 1
  local FOUND = 2
  local UNKNOWN, NO_HOME = '0000000000000000', '\0\0\0\0\0\0\0\0'
  local SETTLING, CLUSTER_DELAY, HOUR = 2000000, 2000000, 3600000000
  local max, min = math.max, math.min

  if not redis.acl_check_cmd then
    return redis.error_reply('ERR distlock needs Redis 7.0 or Valkey 7.2, and this server is older')
  elseif type(stored) == 'table' and not string.find(stored.err, 'WRONGTYPE') then
    return stored
  elseif type(stored) == 'string' and sub(stored, 1, 3) == '\255DR' and (string.byte(stored, 4) or 0) > 1 then
    return redis.error_reply('ERR this prefix is in use by a newer version of distlock')
  end

  local mode, verify, grace, silence, home, new_epoch, inherited_grace_until,
      admission, admitted_epoch, admitted_counter, admitted_grace, other_homes, shards =
      unpack_bytes('>BBI4I8c8I8I8BI8I8I4I2c0I2c0', ARGV[3], count * 30 + 1)

  local function decode(bytes)
    if not bytes or sub(bytes, 1, 4) ~= MAGIC then return nil end
    local _, epoch, born, grace_until, grace, grace_used, standing, lost, run, line, home =
        unpack_bytes(LAYOUT, bytes)
    return {
      epoch = epoch, born = born, grace_until = grace_until, grace = grace, grace_used = grace_used,
      standing = standing, lost = lost, run = run, line = line, home = home,
    }
  end
  local r, memory = decode(record), decode(ARGV[2])

  -- Who the server is: `run` changes at a restart, and `line` also at a promotion.
  local run, line, started, serving, promoted
  if (mode == DECIDES or verify == 1) and redis.acl_check_cmd('INFO') then
    local info = try('INFO', 'server', 'replication')
    local function field(name, width)
      local _, last = string.find(info, name, 1, true)
      return last and sub(info, last + 1, last + width)
    end
    if type(info) == 'string' then
      run, line = field('\nrun_id:', 16), field('\nmaster_replid:', 16) or UNKNOWN
      promoted = (field('\nmaster_replid2:', 16) or UNKNOWN) ~= UNKNOWN
      -- Uptime is in whole seconds, so take the latest start that fits it.
      local uptime = string.match(field('\nuptime_in_seconds:', 12) or '', '^%d+')
      started = uptime and min(now, (time[1] - uptime + 1) * 1000000)
      -- A Cluster primary refuses everybody at first, so no holder can come forward in that time.
      serving = started and field('_mode:cluster', 0) and min(now, started + CLUSTER_DELAY) or started
    end
  end

  local is_new = not r
  if is_new then
    counter = now
    r = {
      epoch = new_epoch, born = now, grace_until = 0, grace = grace, grace_used = now,
      standing = ADMITTED, lost = 0, run = UNKNOWN, line = UNKNOWN, home = NO_HOME,
    }
  end

  if mode ~= DECIDES then
    -- A Cluster slot follows the record of its node, which is what the client remembers. If the two
    -- may be of different servers, the client has to read the node's record again first.
    if not memory then return request .. '?' end
    local is_stranger = is_new or r.run ~= memory.run or r.line ~= memory.line or r.home ~= home
    if (is_stranger and mode == FOLLOWS) or (run and (run ~= memory.run or line ~= memory.line)) then
      return request .. '?'
    elseif is_stranger then
      r.born, run, line = now, memory.run, memory.line
    end
  else
    -- The latest moment at which this server can have taken over. One that was never made a replica
    -- shows no promotion, though the client has seen another in its place.
    local restarted, has_replaced = now, memory and home ~= NO_HOME and memory.home ~= home
    if started and not promoted and not has_replaced then
      restarted = max(started, memory and now - silence or 0)
    end
    for at = 1, #shards, 40 do
      local identity, since = unpack_bytes('>c32I8', shards, at)
      if run and identity == run .. line then restarted = min(restarted, since) end
    end
    local settled = 0
    if grace > 0 and (started or count == 0) then settled = (serving or r.born) + SETTLING end

    local has_moved = false
    for at = 1, #other_homes, 8 do
      has_moved = has_moved or sub(other_homes, at, at + 7) == r.home
    end

    local lost_at
    if is_new then
      r.grace_until = settled
      if is_node == 1 then r.standing, r.grace_until = BLANK, now + grace * 1000 end
      if stored then lost_at = now end
    elseif has_moved then
      -- The slot came from a primary that is still one, with all its keys.
    elseif home ~= NO_HOME and r.home ~= NO_HOME and home ~= r.home then
      lost_at = now
    elseif run and r.run ~= UNKNOWN and (run ~= r.run or (promoted and line ~= r.line)) then
      lost_at = restarted
    elseif counter < known_counter and (not run or (memory and memory.epoch == r.epoch)) then
      lost_at = now
    end

    if lost_at then
      r.epoch, r.born = new_epoch, lost_at
      if is_node == 1 then r.standing = AMNESIC end
    elseif memory and memory.epoch ~= r.epoch then
      -- If the other was still in office after this epoch began, the epoch does not date the loss.
      if has_replaced and now - silence > r.born then r.born = now end
      lost_at = r.born
      if run and memory.run ~= UNKNOWN and memory.run ~= run then lost_at = min(lost_at, restarted) end
      if r.standing == BLANK then r.standing = AMNESIC end
    end

    if lost_at then
      r.grace = max(r.grace, grace, memory and memory.grace or 0)
      r.grace_until, r.lost = max(r.grace_until, lost_at + r.grace * 1000), 1
    elseif grace > r.grace or now - r.grace_used > (grace == r.grace and HOUR or 48 * HOUR) then
      -- The longest grace in use is noted every hour, and forgotten two days after its last use.
      r.grace, r.grace_used = grace, now
    end

    if admission > 0 and admitted_epoch == r.epoch then
      counter = max(counter, admitted_counter)
      if admission == FOUND and r.standing == BLANK then
        r.standing, r.grace_until = ADMITTED, settled
      elseif r.standing ~= ADMITTED then
        r.grace = max(r.grace, admitted_grace)
        r.grace_until = max(r.grace_until, r.born + r.grace * 1000)
        if r.grace_until <= now then r.standing = ADMITTED end
      end
    end
  end

  counter = max(counter, known_counter)
  r.grace_until = max(r.grace_until, inherited_grace_until)
  if r.grace_until > now or (is_node == 1 and r.standing ~= ADMITTED) then
    closed_for = max(r.grace_until - now, 0)
  end
  record = pack(LAYOUT, MAGIC, r.epoch, r.born, r.grace_until, r.grace, r.grace_used, r.standing,
    r.lost, run or r.run, run and line or r.line, home ~= NO_HOME and home or r.home)
end

-- One step of the counter gives the fence of every quick acquisition, since their names differ. On
-- the node of a quorum each gets the fence of its ballot, if that is above every fence so far.
local highest_fence_before, quick_fence = counter, 0
if is_node == 0 or (acquires > 0 and lowest_ballot <= counter) then
  counter = math.max(counter + 1, is_node == 0 and now or highest_ballot)
  highest_fence_before, quick_fence = counter, counter
elseif acquires > 0 then
  counter = highest_ballot
end

-- This write comes first. A replica is refused before it can give a stale answer.
local counter_bytes = pack('>I8', counter)
stored = record .. counter_bytes
local out_of_memory = try('SET', KEYS[1], stored).err
if out_of_memory then
  if not string.find(out_of_memory, 'OOM ') then return redis.error_reply(out_of_memory) end
  -- After one write that needs no memory, a script may write on. Only acquisitions are refused.
  call('PEXPIRE', KEYS[1], '1', 'XX')
  call('SET', KEYS[1], stored)
end

