#!/bin/busybox sh
# shellcheck shell=dash
# Usage: serve.sh COMMAND...
# Runs a server until a line comes on the standard input. It fails unless the server then ends cleanly.
set -eu
"$@" &
read -r _
kill $!
wait $!
