#!/bin/busybox sh
# shellcheck shell=dash
# Runs each line of its input as a command, and reports its output, its status, and the clock before and after.
# shellcheck disable=SC3028 # busybox has EPOCHREALTIME, which reads the clock without starting a process.
set -fu
# Linux and our server start a program with different environments.
[ $# = 1 ] || exec /bin/busybox env -i PATH=/usr/sbin:/usr/bin HOME=/root "$0" clean
cd /var/tmp || exit
echo '@ ready'
while read -r command; do
  start=$EPOCHREALTIME
  # The output goes to a file, so that the console's speed does not count.
  $command >/dev/shm/output 2>&1
  status=$? end=$EPOCHREALTIME
  sed 's/^/| /' /dev/shm/output
  printf '\n@ ended %s %s %s\n' $status "$start" "$end"
done
