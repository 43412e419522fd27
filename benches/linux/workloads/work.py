"""Integers, dictionaries, strings, sorting and a file."""
import os

seed, words = 1, []
for _ in range(10000):
    seed = seed * 48271 % 2147483647
    words.append(f"{seed:x}")

path = "/var/tmp/python.txt"
with open(path, "w") as file:
    file.write("\n".join(sorted(words)))
counts = {}
with open(path) as file:
    for line in file:
        counts[line[:2]] = counts.get(line[:2], 0) + 1
os.remove(path)
print(len(counts), max(counts.items(), key=lambda item: item[1]), pow(seed, 3**200, 10**40 + 1))
