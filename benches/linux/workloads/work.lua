-- Calls, tables, strings, the collector and a file.
local function fibonacci(n)
  return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2)
end
print(fibonacci(23))

local words, seed = {}, 1
for index = 1, 10000 do
  seed = seed * 48271 % 2147483647
  words[index] = string.format("%x", seed)
end
table.sort(words)

local path = "/var/tmp/lua.txt"
local file = assert(io.open(path, "w"))
assert(file:write(table.concat(words, "\n")))
assert(file:close())
local hash = 0
for line in io.lines(path) do
  hash = (hash * 31 + tonumber(line, 16) + #line:gsub("%a", "")) % 1000000007
end
assert(os.remove(path))
print(#words, words[1], hash)
