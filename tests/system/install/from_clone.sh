#!/usr/bin/env bash
# Clones the last commit by its URL, builds it as if there were no nvcc, installs it, deletes the clone, and uses what
# was installed. It is the only test that builds Tutti again, so it does not optimise, and ctest does not run it.
set -euo pipefail
here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'echo "Failed: $BASH_COMMAND" >&2' ERR

git clone --quiet --depth 1 "file://$(git -C "$here" rev-parse --show-toplevel)" "$scratch/clone"
"$scratch/clone/tools/build.sh" -DCMAKE_BUILD_TYPE=None -DCMAKE_UNITY_BUILD=ON -DTUTTI_WERROR=ON \
  -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON | tee "$scratch/log"
grep -qF "building the host back end alone, because no nvcc" "$scratch/log"
cmake --install "$scratch/clone/build" --prefix "$scratch/prefix" >/dev/null
rm -rf "$scratch/clone"

"$scratch/prefix/bin/tutti" --version | grep -x "Back ends: host"
"$here/use_prefix.sh" "$scratch/prefix"
