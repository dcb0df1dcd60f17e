#!/usr/bin/env bash
# Usage: build-optimized.sh OUTPUT
# Builds the host as it is shipped: with link-time optimization, and guided by a profile of train.sh.
# `make optimized` runs it.
set -euo pipefail
output=${1:?name the output}
triple=$(rustc --print host-tuple)
profiles=$PWD/target/profiles
built=target/$triple/dist/oarlock

# build FLAG_FOR_EVERY_CRATE [FLAG_FOR_THE_BINARY]
# With --target, build scripts and macros do not get the first flag. In this variable, its path may hold spaces.
build() {
    CARGO_ENCODED_RUSTFLAGS=$1 cargo rustc --locked --profile dist --target "$triple" --package oarlock --bin oarlock \
        ${CARGO_FLAGS:-} -- "${@:2}"
}

# Thin LTO links on every core. Another Cargo profile would change the symbols, by which the counts are matched.
build "-Cprofile-generate=$profiles/raw" -Clto=thin
rm -rf "$profiles"
# The build that gathers the profile is slow, and must not stay where a package would take it from.
trap 'rm -f dist/oarlock' EXIT
install "$built" dist/oarlock
scripts/train.sh oarlock,go-plugin
"$(rustc --print target-libdir)/../bin/llvm-profdata" merge --output "$profiles/merged.profdata" "$profiles/raw"

build "-Cprofile-use=$profiles/merged.profdata"
install -D "$built" "$output"
