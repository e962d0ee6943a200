-- Renews a sink's membership, and returns Redis's time with the whole state.
-- A state that is missing or from other topics begins anew, unless their sinks are still alive.
local state, serving = KEYS[1], KEYS[2]
local member, source, epoch, life_ms = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local others = 0
for _, field in ipairs(redis.call('HKEYS', state)) do
  if field:sub(1, 7) == 'member:' then
    if field == member or tonumber(redis.call('HGET', state, field)) < now then
      redis.call('HDEL', state, field)
    else
      others = others + 1
    end
  end
end

if redis.call('HGET', state, 'source') ~= source then
  if others > 0 then return false end
  redis.call('DEL', state, serving)
  redis.call('HSET', state, 'source', source, 'epoch', epoch)
end
redis.call('HSET', state, member, string.format('%.0f', now + life_ms))
return {now, redis.call('HGETALL', state)}
