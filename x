#!/usr/bin/env bash
# Installs what is missing, then builds and runs this repository's commands. See CONTRIBUTING.md.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

if ! command -v cargo >/dev/null; then
  echo "error: Rust is not installed: get it from https://rustup.rs" >&2
  exit 2
fi
# The standard input may be meant for the program, so no installer gets it.
(cd "$root" && .ci/install-programs cc qemu-system-riscv64 && .ci/install-target) </dev/null >&2
# One example and some tests are in C. Where its compiler cannot be installed, the rest still runs.
if [[ ${1:-} == test || " $* " == *" port-sel4 "* ]]; then
  "$root/.ci/install-programs" riscv64-unknown-elf-gcc </dev/null >&2 || true
fi

# The clients and checkers that tests on the host run.
if [[ ${1:-} == test ]]; then
  "$root/.ci/install-programs" curl e2fsck redis-cli qemu-riscv64 riscv64-linux-gnu-gcc </dev/null >&2 || true
fi

# The tool makes an image of a folder that is the root for Linux programs.
if [[ ${1:-} == linux || ${1:-} == run && " $* " == *" linux "* ]]; then
  "$root/.ci/install-programs" mke2fs </dev/null >&2 || true
fi

# Link-time optimisation would compile the SDK again for each program of the suite, on one core.
if [[ ${1:-} == test && -z ${CARGO_PROFILE_RELEASE_LTO:-} ]]; then
  export CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=4
fi

installed=$SECONDS
target_dir=${CARGO_TARGET_DIR:-$root/target}
[[ $target_dir == /* ]] || export CARGO_TARGET_DIR=$PWD/$target_dir
target_dir=${CARGO_TARGET_DIR:-$target_dir}
# The benchmarks have a driver of their own, so that other commands need not build its crates.
if [[ ${1:-} == bench ]]; then
  package=rel4-bench
  shift
else
  package=xtask
  set -- --manifest-path "$root/Cargo.toml" "$@"
fi
tool=$target_dir/debug/$package
# Only the first build is long enough to need its progress shown.
quiet=--quiet
[[ -x $tool ]] || quiet=
(cd "$root" && env -u CARGO_BUILD_TARGET cargo build $quiet -p $package --target-dir "$target_dir")
# The suite counts this build in its time.
X_BUILD_SECONDS=$((SECONDS - installed)) exec "$tool" "$@"
