#!/bin/busybox sh
# shellcheck shell=dash
# All of iozone's tests, on files of up to 512 KiB. It prints each row's sizes and how many rates the row has.
set -euo pipefail
iozone -a -n 256k -g 512k -y 32k -q 64k -f /var/tmp/iozone.data |
  awk '/^ *[0-9]+ +[0-9]+ / { print $1, $2, NF - 2 } /complete/'
