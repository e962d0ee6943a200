-- Applies a partition's records from `first` to `next`, if Redis has got exactly as far as `first`.
-- Returns how far Redis has got. A row is a key, a value and its expiry; no value deletes.
local state = KEYS[1]
local epoch, field, first, next = ARGV[1], 'offset:' .. ARGV[2], ARGV[3], ARGV[4]

local held = redis.call('HMGET', state, 'epoch', 'cleared', field)
if held[1] ~= epoch or not held[2] then return false end
if (held[3] or '0') ~= first then return held[3] or '0' end

local rows = cmsgpack.unpack(ARGV[5])
for at = 1, #rows, 3 do
  if rows[at + 1] == '' then
    redis.call('DEL', rows[at])
  else
    redis.call('SET', rows[at], rows[at + 1], 'PXAT', rows[at + 2])
  end
end
redis.call('HSET', state, field, next)
return next
