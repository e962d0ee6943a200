-- Applies a partition's records from `first` to `next`, if Redis has got exactly as far as `first`.
-- Returns how far Redis has got. A record is three lines: key, expiry, and value or nothing.
local state = KEYS[1]
local epoch, field, first, next = ARGV[1], 'offset:' .. ARGV[2], ARGV[3], ARGV[4]

local held = redis.call('HMGET', state, 'epoch', 'cleared', field)
if held[1] ~= epoch or not held[2] then return false end
if (held[3] or '0') ~= first then return held[3] or '0' end

local prefix, rows, at = ARGV[5], ARGV[6], 1
local function line()
  local from = at
  at = string.find(rows, '\n', from, true) + 1
  return string.sub(rows, from, at - 2)
end
while at <= #rows do
  local key = prefix .. line()
  local expires_at = line()
  local value = line()
  if value == '' then
    redis.call('DEL', key)
  else
    redis.call('SET', key, value, 'PXAT', expires_at)
  end
end
redis.call('HSET', state, field, next)
return next
