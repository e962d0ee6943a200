-- Notes until when a sink vouches for its partitions and for the mode, and lets the serving key
-- live as long as all of them are vouched for. Returns that time, in milliseconds from now.
local state, serving, deal = KEYS[1], KEYS[2], KEYS[3]
local epoch, partitions = ARGV[1], tonumber(ARGV[2])
local control_offset, control_until, value, dealt = ARGV[3], ARGV[4], ARGV[5], ARGV[6]

local function number(field) return tonumber(redis.call('HGET', state, field) or '0') end
local function extend(field, time)
  if tonumber(time) > number(field) then redis.call('HSET', state, field, time) end
end

if redis.call('HGET', state, 'epoch') ~= epoch then return false end
for at = 7, #ARGV, 3 do
  if number('offset:' .. ARGV[at]) < tonumber(ARGV[at + 1]) then return false end
end

for at = 7, #ARGV, 3 do extend('until:' .. ARGV[at], ARGV[at + 2]) end
if tonumber(control_offset) >= number('offset:control') then
  redis.call('HSET', state, 'offset:control', control_offset, 'serving', value, 'deal', dealt)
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
local expiry, held = string.format('%.0f', limit), redis.call('HMGET', state, 'serving', 'deal')
redis.call('SET', serving, held[1], 'PXAT', expiry)
if held[2] and held[2] ~= '' then redis.call('SET', deal, held[2], 'PXAT', expiry) end
return left
