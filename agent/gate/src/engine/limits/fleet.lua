-- Checks, charges or refunds sliding windows, all or none, by the store's own clock.
--
-- KEYS: one hash for each window, mcpfence:1:<mode>/<stem>/<counter>:<seconds>, of at most 121 fields,
--       from the end of a slot (ms) to the amount charged in it.
-- ARGV: "check", "charge" or "refund"; the time of the charge to refund; then for each key
--       its window (ms), the amount, and the max, which is empty if it has none to keep to.
-- Returns {0, now}, or the position of a key that is full and the ms until it has room.
--
-- Lua's numbers are exact to 15 digits only, so an amount is three limbs of 12.
local BASE, SLOTS = 1e12, 120

local function parse(text)
  return { tonumber(text:sub(1, 12)), tonumber(text:sub(13, 24)), tonumber(text:sub(25, 36)) }
end

local function add(a, b, sign)
  local sum, carry = {}, 0
  for limb = 3, 1, -1 do
    sum[limb] = a[limb] + sign * b[limb] + carry
    carry = limb > 1 and math.floor(sum[limb] / BASE) or 0
    sum[limb] = sum[limb] - carry * BASE
  end
  return sum
end

local function is_negative(amount)
  return amount[1] < 0
end

local clock = redis.call("TIME")
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local mode = ARGV[1]

for position, key in ipairs(mode == "refund" and {} or KEYS) do
  local window, max = tonumber(ARGV[3 * position]), ARGV[3 * position + 2]
  local stored, live = redis.call("HGETALL", key), {}
  local used = parse(ARGV[3 * position + 1])
  for at = 1, #stored, 2 do
    local expires = stored[at] + window
    if expires <= now then
      redis.call("HDEL", key, stored[at])
    else
      live[#live + 1] = { expires = expires, amount = parse(stored[at + 1]) }
      used = add(used, live[#live].amount, 1)
    end
  end
  local room = max ~= "" and add(parse(max), used, -1)
  if room and is_negative(room) then
    table.sort(live, function(a, b) return a.expires < b.expires end)
    for _, slot in ipairs(live) do
      room = add(room, slot.amount, 1)
      if not is_negative(room) then
        return { position, slot.expires - now }
      end
    end
    return { position, window }
  end
end

for position, key in ipairs(mode == "check" and {} or KEYS) do
  local window = tonumber(ARGV[3 * position])
  local width = math.ceil(window / SLOTS)
  local time, sign = now, 1
  if mode == "refund" then
    time, sign = tonumber(ARGV[2]), -1
  end
  local slot = string.format("%.0f", (math.floor(time / width) + 1) * width)
  local held = redis.call("HGET", key, slot)
  local sum = add(held and parse(held) or { 0, 0, 0 }, parse(ARGV[3 * position + 1]), sign)
  if not is_negative(sum) then
    redis.call("HSET", key, slot, string.format("%012.0f%012.0f%012.0f", sum[1], sum[2], sum[3]))
    redis.call("PEXPIRE", key, string.format("%.0f", window + width))
  end
end

return { 0, now }
