#!/usr/bin/env bash
# Usage: build-image.sh ARCHIVE [BASE]
# Builds deploy/Dockerfile into an OCI archive, with no Docker engine. Without BASE, which names an image, it makes a
# small Debian from that distribution's packages, and so needs no registry.
set -euo pipefail
archive=$(realpath -m "${1:?name the archive}") base=${2:-}
version=$(dist/oarlock --version | cut -d ' ' -f 2)

for program in buildah $([[ $base ]] || echo mmdebstrap); do
    command -v "$program" >/dev/null || {
        echo "error: $program is not on PATH: install the package of that name" >&2
        exit 1
    }
done
# Its own storage leaves nothing on this machine, and needs no kernel module.
storage=$(mktemp -d)
buildah() { command buildah --root "$storage/root" --runroot "$storage/run" --storage-driver vfs "$@"; }
trap 'buildah rm --all >/dev/null && buildah rmi --all --force >/dev/null; rm -rf "$storage"' EXIT

if [[ -z $base ]]; then
    base=$(realpath -m target/image/debian.tar)
    # A week old at most, so that it has recent security updates.
    if [[ -z $(find "$base" -mtime -7 2>/dev/null) ]]; then
        mkdir -p target/image
        mmdebstrap --quiet --variant=apt --include=ca-certificates --format=tar \
            --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' bookworm "$base.part"
        mv "$base.part" "$base"
    fi
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$base" /
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    base=localhost/oarlock-base
    buildah commit --quiet --rm "$container" "$base" >/dev/null
fi

buildah bud --quiet --isolation chroot --ignorefile deploy/Dockerfile.dockerignore --file deploy/Dockerfile \
    --build-arg "BASE=$base" --label "org.opencontainers.image.version=$version" --tag localhost/oarlock . >/dev/null
rm -f "$archive"
buildah push --quiet localhost/oarlock "oci-archive:$archive:$version"
echo "Built $archive. Push it with: oras cp --from-oci-layout $archive:$version REGISTRY/oarlock:$version"
