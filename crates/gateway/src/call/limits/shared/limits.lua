-- ARGV: a verb, the replica's name, its lease in milliseconds, and what the verb takes.
--
-- A rate's key is a counter that lives for a minute. The key of a cap on parallel calls, or of a budget, is a
-- hash. It has "AMOUNT EXPIRY" under the name of each replica that holds some, their sum in `held`, and `spent`.
local verb, holder, lease = ARGV[1], ARGV[2], tonumber(ARGV[3])
local MINUTE, UNUSED = 60000, 900000
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function read(key)
  local fields = redis.call('HMGET', key, 'held', 'spent', holder)
  local own = fields[3] and tonumber(string.match(fields[3], '^%S+')) or 0
  return { held = tonumber(fields[1]) or 0, spent = tonumber(fields[2]) or 0, own = own }
end

local function write(key, state, own)
  redis.call('HSET', key, 'held', state.held - state.own + own, 'spent', state.spent)
  if own > 0 then
    redis.call('HSET', key, holder, string.format('%.17g %.0f', own, now + lease))
  else
    redis.call('HDEL', key, holder)
  end
  redis.call('PEXPIRE', key, UNUSED)
end

-- Drops what dead replicas hold. It reads the whole hash, so it is left until a call would be refused.
local function recount(key, state)
  local fields = redis.call('HGETALL', key)
  state.held = 0
  for i = 1, #fields, 2 do
    local amount, expiry = string.match(fields[i + 1], '^(%S+) (%S+)$')
    if amount and (fields[i] == holder or tonumber(expiry) > now) then
      state.held = state.held + tonumber(amount)
    elseif amount then
      redis.call('HDEL', key, fields[i])
    end
  end
  if #fields > 0 then
    redis.call('HSET', key, 'held', state.held)
  end
end

local function count(key, calls)
  local total = redis.call('INCRBY', key, calls)
  if total == calls then
    redis.call('PEXPIRE', key, MINUTE)
  end
  return total
end

-- `tell HELD SPENT`: all that the replica holds of one key, and what it has spent since it last told.
if verb == 'tell' then
  local state = read(KEYS[1])
  state.spent = state.spent + tonumber(ARGV[5])
  write(KEYS[1], state, tonumber(ARGV[4]))
  return {}
end

-- `ask`, and `KIND MOST AMOUNT KNOWN` for each key. It takes from all and answers nothing, or takes from none and
-- answers which refused, and the rest of its minute.
local states, refusal = {}, nil
for i, key in ipairs(KEYS) do
  local kind, most, known = ARGV[4 * i], tonumber(ARGV[4 * i + 1]), tonumber(ARGV[4 * i + 3])
  if kind == 'rate' then
    local calls = known > 0 and count(key, known) or tonumber(redis.call('GET', key)) or 0
    if calls >= most and not refusal then
      local rest = redis.call('PTTL', key)
      refusal = { i - 1, rest >= 0 and rest or MINUTE }
    end
  elseif not refusal then
    local state = read(key)
    state.spent = math.max(state.spent, known)
    if state.spent + state.held >= most then
      recount(key, state)
    end
    if state.spent + state.held >= most then
      refusal = { i - 1, 0 }
    end
    states[i] = state
  end
end
if refusal then
  return refusal
end
for i, key in ipairs(KEYS) do
  if states[i] then
    write(key, states[i], states[i].own + tonumber(ARGV[4 * i + 2]))
  else
    count(key, 1)
  end
end
return {}
