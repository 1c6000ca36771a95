-- Format 1's counter, holds, groups and queues. They are used in place, since its clients may still be
-- renewing them. Numbers are big-endian, and docs/stored-format.md has the fields.
--
-- Defines: `is_v1` and `load_v1`.

local function is_v1(value)
  return string.sub(value, 1, 4) == '\255DL\1'
end

local function load_v1(now_ms)
  local call, try, pack, unpack_bytes = redis.call, redis.pcall, struct.pack, struct.unpack
  local sub, gsub, format = string.sub, string.gsub, string.format
  local prefix, _, _, tag = unpack_bytes('>I2c0I2c0I2c0Bc0', ARGV[3])
  local record_key, has_record = prefix .. '\255r' .. tag, false
  local RECORD_BYTES, COUNTER_OFFSET, SHORTEST_HOLD, SHORTEST_SUMMARY, CLAIM_OF_PLACE = 90, 82, 37, 12, 46
  local KINDS = { x = 'exclusive', s = 'shared', p = 'permits' }
  local LETTERS = { exclusive = 'x', shared = 's', permits = 'p' }
  local v1 = {}

  function v1.counter()
    local record = try('GET', record_key)
    has_record = type(record) == 'string' and #record == RECORD_BYTES
    return has_record and unpack_bytes('>I8', record, COUNTER_OFFSET + 1) or 0
  end

  -- This keeps the record's TTL.
  function v1.save_counter(counter)
    if has_record then try('SETRANGE', record_key, COUNTER_OFFSET, pack('>I8', counter)) end
  end

  local function to_hex(bytes)
    return (gsub(bytes, '.', function(byte) return format('%02x', string.byte(byte)) end))
  end

  local function to_bytes(hex)
    return (gsub(hex, '..', function(pair) return string.char(tonumber(pair, 16)) end))
  end

  local function queue_of(key)
    return prefix .. '\255q' .. tag .. sub(key, #prefix + 1)
  end

  -- The live places in the queue of the lock at `key`, in order.
  function v1.places(key)
    local places, all = {}, try('ZRANGEBYLEX', queue_of(key), '[q', '(r')
    for _, place in ipairs(all) do
      if #place > CLAIM_OF_PLACE and unpack_bytes('>I8', place, 26) > now_ms * 1000 then places[#places + 1] = place end
    end
    return places
  end

  -- Gives the free lock at `key` to `place`, for what is left of that. Returns the waiter's token, and
  -- the message that has it ask for its whole lease.
  function v1.hand_over(key, place, fence)
    local rank, token, lapses, lease = unpack_bytes('>c8c16I8I4', place, 2)
    lease = math.min(lease, math.ceil(lapses / 1000) - now_ms)
    call('SET', key, sub(place, CLAIM_OF_PLACE) .. pack('>I8I8', fence, now_ms * 1000), 'PX', lease)
    call('ZREM', queue_of(key), place, 'p' .. token .. rank)
    return to_hex(token), 'w' .. token
  end

  -- What holders.lua needs for the lock at `key`, and the key of its group's members.
  function v1.codec(key, epoch)
    local codec, set = { id = to_bytes }, queue_of(key)

    local function parse(value, expires)
      local kind = KINDS[sub(value, 5, 5)]
      if not kind or #value < SHORTEST_HOLD then return end
      local token, count, of, seats, at = sub(value, 6, 21), 1, 0, '', 22
      if kind == 'permits' then
        if #value < SHORTEST_HOLD + 6 + unpack_bytes('>I2', value, 26) then return end
        count, of, seats, at = unpack_bytes('>I2I2I2c0', value, at)
      end
      local fence, since = unpack_bytes('>I8I8', value, #value - 15)
      local share = kind == 'permits' and format('%d/%d:%s', count, of, to_hex(seats)) or '-'
      local about = sub(value, at, -17)
      return {
        token = to_hex(token), kind = kind, count = count, of = of, seats = to_hex(seats), about = about,
        claim = string.match(about, '^%z%z%z\1%z%z..$HEAD(.*)%z%z%z%z%z%z%z%z$') or kind .. ' ' .. share .. ' ',
        -- It cannot tell a ticket from a finished period, but only a ticket has a redeemer.
        state = string.byte(token, 9) >= 128 and 'ticket' or 'live',
        epoch = epoch, fence = fence, since = since, expires = expires, reserved = 0,
      }
    end

    function codec.parse(value)
      local left = call('PTTL', key)
      return left >= 0 and parse(value, now_ms + left + 1)
    end

    -- A newer client's hold has its whole claim as its label.
    function codec.value_of(hold)
      local value = '\255DL\1' .. LETTERS[hold.kind] .. to_bytes(hold.token)
      if hold.kind == 'permits' then
        value = value .. pack('>I2I2I2', hold.count, hold.of, #hold.seats / 2) .. to_bytes(hold.seats)
      end
      local label = '$HEAD' .. hold.claim
      local about = hold.about or pack('>I4I2I2', 1, 0, #label) .. label .. pack('>I2I2I4', 0, 0, 0)
      return value .. about .. pack('>I8I8', hold.fence, hold.since)
    end

    function codec.from_member(member)
      return parse(sub(member, 26), (unpack_bytes('>I8', member, 18)))
    end

    function codec.from_expiry(member)
      if member ~= '' then return (unpack_bytes('>I8', member, 2)), to_hex(sub(member, 10)) end
    end

    function codec.members_of(hold)
      local token, ends = to_bytes(hold.token), pack('>I8', math.max(hold.expires, hold.reserved))
      return 'h' .. token .. ends .. codec.value_of(hold), 'e' .. ends .. token
    end

    -- A group whose members are not in their usual key counts as another program's lock.
    function codec.parse_summary(value)
      if sub(value, 5, 5) ~= 'g' or #value < SHORTEST_SUMMARY or call('EXISTS', set) == 0 then return end
      local letter, of, used = unpack_bytes('>c1I2I4', value, 6)
      local seats = gsub(sub(value, SHORTEST_SUMMARY + 1), '.', function(byte)
        byte = string.byte(byte)
        return string.char(64 + byte % 16, 64 + (byte - byte % 16) / 16)
      end)
      return KINDS[letter], of, used, seats, epoch
    end

    function codec.summary(seats, kind, of, used)
      local bits = gsub(seats .. '@', '(.)(.?)', function(low, high)
        return string.char(string.byte(low) - 64 + 16 * ((string.byte(high) or 64) - 64))
      end)
      return pack('>c4c1c1I2I4', '\255DL\1', 'g', LETTERS[kind], of, used) .. bits
    end

    function codec.write(value, ends) call('SET', key, value, 'PX', math.max(ends - now_ms, 1)) end
    function codec.expire_set(ends) call('PEXPIREAT', set, ends) end
    function codec.revoked(token) return 'r' .. to_bytes(token) end
    return codec, set
  end

  return v1
end
