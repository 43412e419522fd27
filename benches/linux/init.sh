#!/busybox sh
# shellcheck shell=dash
# Linux's first process when it boots from the disk. It prepares what our server gives a program,
# runs its arguments as a command, and turns the machine off.
set -eu
for module in /*.ko; do
  /busybox insmod "$module"
done
/busybox mkdir -p /dev /disk
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 -o noatime /dev/vda /disk
/busybox mount -t proc proc /disk/proc
/busybox mount -t sysfs sys /disk/sys
/busybox mount --move /dev /disk/dev
/busybox mkdir /disk/dev/shm
/busybox mount -t tmpfs shm /disk/dev/shm
/busybox ip link set lo up
if [ -e /disk/sys/class/net/eth0 ]; then
  /busybox ip address add 10.0.2.15/24 dev eth0
  /busybox ip link set eth0 up
fi
# The console is to show only the command's output.
/busybox dmesg -n 1
/busybox stty -echo
exec /busybox switch_root /disk /bin/busybox sh -c 'echo "@ booted"; "$@"; /bin/busybox poweroff -nf' sh "$@"
