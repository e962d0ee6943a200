-- Ends the serving key at once, with what was vouched for the partitions named, or with `all` state.
local state, serving = KEYS[1], KEYS[2]

if redis.call('HGET', state, 'epoch') ~= ARGV[1] then return false end
redis.call('DEL', serving)
if ARGV[2] == 'all' then return redis.call('DEL', state) end
for at = 2, #ARGV do redis.call('HDEL', state, 'until:' .. ARGV[at]) end
return 1
