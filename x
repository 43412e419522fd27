#!/usr/bin/env bash
# The front door of this repository: installs what is missing, builds cargo-rel4 and runs it.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
target=riscv64gc-unknown-none-elf

has() { command -v "$1" >/dev/null; }
fail() { echo "error: $*" >&2; exit 2; }

has cargo || fail "Rust is not installed: get it from https://rustup.rs"
has qemu-system-riscv64 || "$root/.ci/install-packages" qemu >&2 ||
  fail "install QEMU 7.2 or newer, so that qemu-system-riscv64 is on the PATH"

if ! compgen -G "$(cd "$root" && rustc --print target-libdir --target $target)/libcore-*.rlib" >/dev/null; then
  (cd "$root" && { rustup target add $target || { has micromamba && .ci/install-target; }; }) >&2 ||
    fail "install Rust's $target target"
fi

target_dir=${CARGO_TARGET_DIR:-$root/target}
[[ $target_dir == /* ]] || export CARGO_TARGET_DIR=$PWD/$target_dir
target_dir=${CARGO_TARGET_DIR:-$target_dir}
# The benchmarks have a driver of their own, which keeps their crates out of the installed tool.
if [[ ${1:-} == bench ]]; then
  package=rel4-bench
  shift
else
  package=cargo-rel4
  set -- --manifest-path "$root/Cargo.toml" "$@"
fi
tool=$target_dir/debug/$package
# Only the first build is long enough to need its progress shown.
quiet=--quiet
[[ -x $tool ]] || quiet=
(cd "$root" && env -u CARGO_BUILD_TARGET cargo build $quiet -p $package --target-dir "$target_dir")
exec "$tool" "$@"
