-- Replaces a record, unless another client has done so first. Its counter never goes down, and the
-- notes of holders, waiters and sweepers stay.
--
-- KEYS  the record
-- ARGV  the stamp that it must have, and the new record

local sub = string.sub
local stored, new = redis.pcall('GET', KEYS[1]), ARGV[2]
if type(stored) ~= 'string' or sub(stored, $STAMP) ~= ARGV[1] then return 0 end
local counter = string.format('%016d', math.max(sub(stored, $COUNTER), sub(new, $COUNTER)))
local notes = sub(stored, $QUEUED_UNTIL_OFFSET, $BODY_OFFSET)
-- After one write that needs no memory, a script may write on a server that is full.
redis.call('PERSIST', KEYS[1])
redis.call('SET', KEYS[1], sub(new, 1, $COUNTER_OFFSET) .. counter .. notes .. sub(new, $BODY_OFFSET + 1))
return 1
