#!/usr/bin/env bash
# Usage: build-optimized.sh OUTPUT
# Builds the host as it is shipped: with link-time optimization, and guided by a profile of the benchmark's workloads.
# The Makefile runs it, once the benchmark is built. It leaves the build that gathers the profile in dist/oarlock.
set -euo pipefail
output=${1:?name the output}
triple=$(rustc --print host-tuple)
profiles=$PWD/target/profiles
built=target/$triple/dist/oarlock

# With --target, build scripts and macros do not get the flags.
build() { RUSTFLAGS=$1 cargo build --locked --profile dist --target "$triple" --package oarlock --bin oarlock; }

build "-Cprofile-generate=$profiles/raw"
rm -rf "$profiles"
install "$built" dist/oarlock
target/release/examples/oarlock-bench --contestants oarlock,go-plugin --rounds 1 --no-faults --output "$profiles" \
    --workloads rollup-small,rollup-saturated,list-200,fanout-large,fanout-far >/dev/null
"$(rustc --print target-libdir)/../bin/llvm-profdata" merge --output "$profiles/merged.profdata" "$profiles/raw"

build "-Cprofile-use=$profiles/merged.profdata"
install -D "$built" "$output"
