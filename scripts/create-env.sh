#!/usr/bin/env bash
# Usage: create-env.sh FILE PREFIX
# Installs a conda environment with micromamba or conda. Without either, it fetches micromamba.
set -euo pipefail

readonly micromamba_version=2.3.3-0
readonly releases=${MICROMAMBA_RELEASES:-https://github.com/mamba-org/micromamba-releases/releases/download}
readonly file=$1 prefix=$2
tools=$(dirname "$prefix")

fail() {
    echo "error: $*" >&2
    exit 1
}

fetch_micromamba() {
    local platform url expected actual
    case "$(uname -sm)" in
        "Linux x86_64") platform=linux-64 ;;
        "Linux aarch64") platform=linux-aarch64 ;;
        *) fail "Oarlock needs Linux on x86-64 or ARM64, not $(uname -sm)" ;;
    esac
    url=$releases/$micromamba_version/micromamba-$platform
    echo "Fetching $url" >&2
    expected=$(curl -fsSL "$url.sha256") && curl -fsSL -o "$tools/micromamba.part" "$url" ||
        fail "cannot download $url: put micromamba or conda on PATH, and try again"
    actual=$(sha256sum <"$tools/micromamba.part")
    if [[ ${actual:0:64} != "${expected:0:64}" ]]; then
        rm "$tools/micromamba.part"
        fail "$url does not match its published checksum: try again, or put micromamba or conda on PATH"
    fi
    chmod +x "$tools/micromamba.part"
    mv "$tools/micromamba.part" "$tools/micromamba"
}

mkdir -p "$tools"
# What an interrupted or outdated install left. Anything but a conda environment is not ours to remove.
if [[ -d $prefix/conda-meta ]]; then rm -rf "$prefix"; fi
echo "Installing $file into $prefix" >&2
export MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$tools/mamba}
if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$prefix" --file "$file"
elif command -v conda >/dev/null; then
    conda env create --quiet --prefix "$prefix" --file "$file"
else
    [[ -x $tools/micromamba ]] || fetch_micromamba
    "$tools/micromamba" create --yes --quiet --prefix "$prefix" --file "$file"
fi
