-- Prints the same under qemu-user and on the server. It runs in an empty directory.
create table item(id integer primary key, kind integer, name text);
with recursive n(i) as (values(1) union all select i + 1 from n where i < 5000)
  insert into item select i, i * 7919 % 13, printf('%.*c-%d', i % 90 + 1, 'x', i) from n;
create index by_name on item(name);
select kind, count(*), sum(length(name)), round(avg(id), 3) from item group by kind;

begin;
delete from item where id > 10;
rollback;
select count(*) from item;

-- The write-ahead log takes a shared mapping and record locks.
pragma journal_mode = wal;
pragma mmap_size = 8000000;
update item set name = upper(name) where kind = 3;
delete from item where kind > 8;
pragma wal_checkpoint(truncate);
vacuum;
select count(*), min(name), hex(sha3(group_concat(name))) from (select name from item order by id);
pragma integrity_check;
