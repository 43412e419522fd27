#!/bin/busybox sh
# shellcheck shell=dash
# Inserts in transactions, each with its calls of fsync, and then an index and queries.
set -euo pipefail
database=/var/tmp/bench.db
statements() {
  echo 'PRAGMA synchronous = FULL; CREATE TABLE items (id INTEGER PRIMARY KEY, kind INTEGER, name TEXT);'
  for batch in $(seq 0 19); do
    echo "BEGIN;
      INSERT INTO items SELECT value, value * 7919 % 101, printf('%064d', value * 48271 % 65537)
        FROM generate_series($batch * 100 + 1, $batch * 100 + 100);
      COMMIT;"
  done
  echo "CREATE INDEX by_name ON items (name);
    SELECT count(*), sum(kind) FROM items;
    SELECT kind, count(*) FROM items GROUP BY kind ORDER BY 2 DESC, 1 LIMIT 3;
    SELECT sum(b.id) FROM items a JOIN items b ON a.name = b.name WHERE a.kind < 30;
    PRAGMA integrity_check;"
}
statements | sqlite3 -bail $database
rm $database
