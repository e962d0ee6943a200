-- One step of deleting the actions that were there before this epoch. Returns the next cursor.
local state = KEYS[1]
local epoch, cursor, pattern = ARGV[1], ARGV[2], ARGV[3]

if redis.call('HGET', state, 'epoch') ~= epoch then return false end
if redis.call('HEXISTS', state, 'cleared') == 1 then return '0' end

local found = redis.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', '500')
for _, key in ipairs(found[2]) do redis.call('DEL', key) end
if found[1] == '0' then redis.call('HSET', state, 'cleared', '1') end
return found[1]
