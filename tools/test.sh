#!/usr/bin/env bash
# Runs the tests, after installing what they need. Arguments choose among the stages; with none, all run.
#   release  builds with warnings as errors, and runs every test, on the GPU where there is one
#   lint     clang-format, clang-tidy, shellcheck, ruff and mypy
#   asan     the host back end under AddressSanitizer and UndefinedBehaviorSanitizer
#   tsan     the host back end under ThreadSanitizer
#   clone    builds a clone of this repository without nvcc, installs it elsewhere, and uses it from there
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source tools/packages.sh

stages=("$@")
((${#stages[@]} > 0)) || stages=(release lint asan tsan clone)
for stage in "${stages[@]}"; do
  if [[ ! $stage =~ ^(release|lint|asan|tsan|clone)$ ]]; then
    echo "There is no stage '$stage'. Choose among release, lint, asan, tsan and clone." >&2
    exit 2
  fi
done

export NCCL_SOCKET_IFNAME=lo
need_packages "${build_packages[@]}" "${test_packages[@]}"

for stage in "${stages[@]}"; do
  echo "==== $stage, at $SECONDS s ===="
  if [[ $stage == lint ]]; then
    need_packages "${lint_packages[@]}"
    tools/lint.sh
  elif [[ $stage == clone ]]; then
    need_packages git
    tests/system/install/from_clone.sh
  else
    cmake --preset "$stage" -DTUTTI_TESTS=ON -DTUTTI_WERROR=ON
    cmake --build --preset "$stage"
    ctest --preset "$stage"
  fi
done
echo "==== All passed, in $SECONDS s ===="
