#!/usr/bin/env bash
# Copies what `make build` made into a prefix, for `make install` and `make dist`.
set -euo pipefail
prefix=${1:?name a prefix}
share=$prefix/share/oarlock

install -D dist/oarlock "$prefix/bin/oarlock"
install -D -m 644 -t "$share/plugins" dist/plugins/*.wasm
install -m 644 -t "$share" LICENSE
rm -rf "$share/chart"
cp -R deploy/chart "$share/chart"

complete() {
    dist/oarlock completions "$1" | install -D -m 644 /dev/stdin "$prefix/share/$2"
}
complete bash bash-completion/completions/oarlock
complete zsh zsh/site-functions/_oarlock
complete fish fish/vendor_completions.d/oarlock.fish
