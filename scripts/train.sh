#!/usr/bin/env bash
# Usage: train.sh CONTESTANTS
# Runs the workloads from which the optimized builds of the host and of the Go peer gather their profiles.
set -euo pipefail

"target/${PROFILE:-release}/examples/oarlock-bench" --contestants "${1:?name the contestants}" \
    --workloads rollup-small,rollup-saturated,list-200,fanout-large,fanout-far \
    --rounds 1 --no-faults --output target/training
