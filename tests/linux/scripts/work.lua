-- Prints the same under qemu-user and on the server. It runs in an empty directory.
local words = {}
for i = 1, 20000 do words[i] = string.format("%x", i * 2654435761 % 2 ^ 32 // 1) end
table.sort(words)
print(#words, words[1], words[#words], #table.concat(words))

local sum = 0
for i = 1, 20000 do sum = sum + math.sin(i) / math.sqrt(i) end
print(string.format("%.12f %a", sum, math.exp(1)))

local squares = coroutine.wrap(function() for i = 1, 3 do coroutine.yield(i * i) end end)
print(squares(), squares(), squares())
print(pcall(error, "caught"))
local function recurse(depth) return 1 + recurse(depth + 1) end
print((pcall(recurse, 1)))

local large = string.rep("0123456789abcdef", 1 << 18)
local file = assert(io.open("large", "w+b"))
assert(file:write(large))
print(file:seek("set", 1000003), file:read(5), file:seek("end"))
assert(file:close())
assert(os.rename("large", "renamed"))
print(assert(io.open("renamed", "rb")):read("a") == large)
print(os.remove("renamed"), io.open("renamed"))
print(os.date("!%Y-%m-%d %H:%M", 1000000000), os.time() > 1700000000)
