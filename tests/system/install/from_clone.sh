#!/usr/bin/env bash
# Clones the last commit by its URL, builds it as if there were no nvcc, installs it with CMake and with pip, deletes the
# clone, and uses what was installed. It is the only test that builds Tutti again, so it does not optimise, pip takes over
# its objects, and ctest does not run it.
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
python3 -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet numpy "$scratch/clone" \
  --config-settings build-dir="$scratch/clone/build" --config-settings cmake.build-type=None
rm -rf "$scratch/clone"

"$scratch/prefix/bin/tutti" --version | grep -x "Back ends: host"
"$here/use_prefix.sh" "$scratch/prefix"
"$scratch/venv/bin/tutti" run -- "$scratch/venv/bin/all_reduce_perf" -g 2 -b 1K -e 1K | grep "Out of bounds values : 0 OK"
"$scratch/venv/bin/python" "$here/../../../examples/algorithms.py"
