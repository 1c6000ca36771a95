-- The rest of the quick path. Whatever is not settled here goes to batch.lua, and only that is
-- mentioned in the reply.

if freed_count > 0 then call('DEL', unpack(freed, 1, freed_count)) end
if quick > 0 and (closed_for or is_late or out_of_memory) then quick = releases end

if quick > releases then
  local since = pack('>I8', now)
  local ending = origin .. counter_bytes .. since
  for i = releases + 1, quick do
    local value
    if quick_fence > 0 then
      value = ARGV[i + 3] .. ending
    else
      value = ARGV[i + 3] .. origin .. sub(ARGV[3], i * 30 - 15, i * 30 - 8) .. since
    end
    -- With GET, the reply is false exactly when the key was set.
    if (queues > 0 and call('EXISTS', KEYS[count + 1 + i]) == 1)
        or try('SET', KEYS[i + 1], value, 'NX', 'GET', 'PX', quick_lease) then
      slow_count = slow_count + 1
      slow[slow_count] = i
    end
  end
  if slow_count == 0 and quick == count then
    return request .. since .. pack('>I8', quick_fence) .. stored
  end
end

for i = quick + 1, count do
  slow_count = slow_count + 1
  slow[slow_count] = i
end

