#!/usr/bin/env bash
# Uses the Tutti that is installed under $1, and nothing of the checkout but the outside project's CMakeLists.txt.
set -euo pipefail
prefix=$(realpath "$1")
examples=$prefix/share/doc/tutti/examples
project=$(realpath "$(dirname "${BASH_SOURCE[0]}")/consumer")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'echo "Failed: $BASH_COMMAND" >&2' ERR
cd "$scratch"
export NCCL_SOCKET_IFNAME=lo PATH=$prefix/bin:$PATH

# Runs a command, which must succeed and print the text.
prints() {
  "${@:2}" | tee output
  grep -qF -- "$1" output
}

echo "-- Nothing is where it would shadow NCCL"
for shadow in lib/libnccl.so lib/libnccl.so.2 include/nccl.h; do test ! -e "$prefix/$shadow"; done

echo "-- The tools find their library, and run the main job"
prints "Library:   $prefix/lib/tutti/libnccl.so.2" tutti --version
prints "$prefix/lib/tutti/libnccl.so.2" tutti run -- printenv LD_PRELOAD
sweep=(-g 2 -b 1K -e 1M -f 32 -n 2)
readonly no_usable_nccl=5
tutti compare "${sweep[@]}" || (($? == no_usable_nccl))
prints "Out of bounds values : 0 OK" all_reduce_perf "${sweep[@]}"
prints "is a correct AllReduce" tutti verify "$examples/halving_doubling_4.json"

echo "-- An outside CMake project links to it, and still finds it once installed"
cp "$project/CMakeLists.txt" "$examples/host_only.c" .
cmake -S . -B build -G Ninja -DCMAKE_PREFIX_PATH="$prefix"
cmake --build build
cmake --install build --prefix installed
prints "0 wrong elements" installed/bin/consumer

echo "-- So does a program built with pkg-config"
read -ra flags <<<"$(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs tutti)"
cc host_only.c "${flags[@]}" -o by_pkg_config
prints "0 wrong elements" ./by_pkg_config
