#!/bin/busybox sh
# shellcheck shell=dash
# Starts applets and pipelines, and makes, reads and removes small files.
set -euo pipefail
mkdir /var/tmp/shell
cd /var/tmp/shell
for number in $(seq 8); do
  seq "$number" 7 700 >"$number.txt"
  cp "$number.txt" "$number.copy"
  # By its path, an applet is always a new program.
  /bin/busybox sort -r "$number.copy" | /bin/busybox grep 1 | /bin/busybox wc -l
done
cat ./*.txt | sed 's/0/zero/' | sort | uniq | awk '{ sum += length } END { print NR, sum }'
find . -name '*.copy' | sort | xargs cat | gzip | gunzip | md5sum
tar -c ./*.txt | tar -t | tr '\n' ' '
echo
cd ..
rm -r shell
