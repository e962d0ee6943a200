-- Notes until when a sink vouches for its partitions and for the mode, and lets the serving key
-- live as long as all of them are vouched for. Returns that time, in milliseconds from now.
local state, serving = KEYS[1], KEYS[2]
local epoch, partitions = ARGV[1], tonumber(ARGV[2])
local control_offset, control_until, value = ARGV[3], ARGV[4], ARGV[5]

local function number(field) return tonumber(redis.call('HGET', state, field) or '0') end
local function extend(field, time)
  if tonumber(time) > number(field) then redis.call('HSET', state, field, time) end
end

if redis.call('HGET', state, 'epoch') ~= epoch then return false end
for at = 6, #ARGV, 3 do
  if number('offset:' .. ARGV[at]) < tonumber(ARGV[at + 1]) then return false end
end

for at = 6, #ARGV, 3 do extend('until:' .. ARGV[at], ARGV[at + 2]) end
if tonumber(control_offset) >= number('offset:control') then
  redis.call('HSET', state, 'offset:control', control_offset, 'serving', value)
  extend('until:control', control_until)
end

local limit = number('until:control')
for partition = 0, partitions - 1 do limit = math.min(limit, number('until:' .. partition)) end
local time = redis.call('TIME')
local left = limit - time[1] * 1000 - math.floor(time[2] / 1000)
if left <= 0 then
  redis.call('DEL', serving)
  return 0
end
redis.call('SET', serving, redis.call('HGET', state, 'serving'), 'PXAT', string.format('%.0f', limit))
return left
