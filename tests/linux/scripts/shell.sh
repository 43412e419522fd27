#!/bin/sh
# Runs in busybox's shell, in an empty directory. shell.out holds what it must print.
echo '# pipelines and redirection'
seq 1 2000 | grep 7 | sort -rn | head -n 3 | tr '\n' ' '
seq 1 100 | awk '{ sum += $1 } END { print sum }'
yes | head -n 2
echo one >file && echo two >>file && sed 's/o/0/' <file
cat <<END | wc -w
here $(seq 2) $(basename /some/document)
END
{ sh -c 'echo out && echo error >&2' >/dev/null; } 2>&1
printf '%s\n' a b c | xargs -n 1 echo item

echo '# statuses and signals'
(exit 3)
echo "subshell $?"
no-such-program 2>/dev/null
echo "missing $?"
./file 2>/dev/null
echo "not executable $?"
sleep 100 &
kill -KILL $!
wait $! 2>/dev/null
echo "killed $?"
trap 'echo trapped' USR1
kill -USR1 $$
(timeout -s KILL 1 sh -c 'while :; do :; done'; echo "timed out $?") 2>/dev/null

echo '# scripts'
printf '#!/bin/sh\necho "script got $*"\n' >script
printf '#!/usr/bin/env lua\nprint(#arg, io.popen("echo from a pipe"):read("l"), os.execute("exit 4"))\n' >program
chmod +x script program
./script with arguments
./program a b

echo '# files'
mkdir -p tree/a/b
seq 1 20000 >tree/a/numbers
ln -s ../numbers tree/a/b/soft
ln tree/a/numbers tree/hard
chmod 640 tree/hard
touch -d '2020-02-03 04:05:06' tree/hard
tar czf tree.tar.gz tree
mv tree old
tar xzf tree.tar.gz
diff -r old tree && echo same
find tree | sort
stat -c '%s %h %a %Y %F' tree/a/numbers
readlink tree/a/b/soft
sha256sum <tree/a/b/soft
dd if=/dev/zero of=sparse bs=1k seek=1000 count=3 2>/dev/null
wc -c <sparse
cp -a tree /dev/shm/copy && cmp /dev/shm/copy/hard old/hard && echo copied
mkfifo fifo
echo through a FIFO >fifo &
cat fifo
wait
rm -r old tree /dev/shm/copy tree.tar.gz sparse fifo
ls

echo '# the system'
uname -sm
id -un
head -c 100 /dev/urandom | wc -c
ps -o pid | awk -v shell=$$ '$1 == shell { print "listed" }'
free | awk '$1 == "Mem:" && $2 > 0 { print "has memory" }'
df . | awk 'END { if ($2 > 0) print "has a disk" }'
