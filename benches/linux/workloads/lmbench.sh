#!/bin/busybox sh
# shellcheck shell=dash
# Usage: lmbench.sh PROGRAM [ARGUMENT...]
# Runs one of lmbench's programs without its long calibration, and with samples of 50 ms where it allows that.
set -eu
PATH=/usr/lib/lmbench/bin:$PATH
# lat_proc starts this file, and does not notice if that fails.
if [ "$1" = lat_proc ]; then
  mkdir -p /var/tmp/lmbench
  cp /usr/lib/lmbench/bin/hello /var/tmp/lmbench
  /var/tmp/lmbench/hello
fi
# These two take a second or more for each sample.
case $1 in
  lat_pipe | bw_pipe) samples=1 ;;
  *) samples=3 ;;
esac
program=$1
shift
ENOUGH=50000 TIMING_O=0 LOOP_O=0 exec "$program" -N $samples "$@"
