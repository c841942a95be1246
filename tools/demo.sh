#!/usr/bin/env bash
# Builds Tutti and runs a checked AllReduce sweep: beside NCCL if there is a GPU and an NCCL that can use it, else alone.
# Arguments go to `tutti compare`, such as --lib PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
tools/build.sh -DTUTTI_QUICK=ON -DCMAKE_UNITY_BUILD=ON

# Every rank is on this machine.
export NCCL_SOCKET_IFNAME=${NCCL_SOCKET_IFNAME:-lo}
sweep=(-g 2 -b 1K -e 64M -f 4)
readonly no_usable_nccl=5

status=0
build/bin/tutti compare "${sweep[@]}" "$@" || status=$?
((status == no_usable_nccl)) || exit "$status"
printf '\nSo here is Tutti by itself.\n\n'
build/bin/all_reduce_perf "${sweep[@]}"
