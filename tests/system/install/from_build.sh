#!/usr/bin/env bash
# Installs the build in $2 outside the checkout, and uses it. $1 is the way: prefix or package.
set -euo pipefail
build=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'echo "Failed: $BASH_COMMAND" >&2' ERR

by_prefix() {
  echo "-- Someone else's all_reduce_perf is not overwritten"
  mkdir -p "$scratch/first/bin"
  echo theirs >"$scratch/first/bin/all_reduce_perf"
  cmake --install "$build" --prefix "$scratch/first" 2>"$scratch/refusal" && false
  grep -F "all_reduce_perf" "$scratch/refusal"
  grep -qx theirs "$scratch/first/bin/all_reduce_perf"
  rm "$scratch/first/bin/all_reduce_perf"

  echo "-- Our own is, and the folder can then be moved"
  for _ in 1 2; do cmake --install "$build" --prefix "$scratch/first" >/dev/null; done
  mv "$scratch/first" "$scratch/usr"
}

by_package() {
  if ! command -v dpkg-shlibdeps >/dev/null; then
    echo "Skipped: a .deb needs dpkg-dev."
    exit 77
  fi
  cpack --config "$build/CPackConfig.cmake" -B "$scratch"
  dpkg-deb --field "$scratch"/tutti_*.deb Depends Recommends | tee "$scratch/needs"
  for needed in libc6 libstdc++6 libfmt libhwloc libpugixml libibverbs1; do grep -qF "$needed" "$scratch/needs"; done
  dpkg-deb --extract "$scratch"/tutti_*.deb "$scratch"
}

"by_$1"
"$(dirname "${BASH_SOURCE[0]}")/use_prefix.sh" "$scratch/usr"
