#!/usr/bin/env bash
# Runs the tests, after installing what they need. Arguments choose among the stages; with none, all run.
#   release  builds with warnings as errors, and runs every test, on the GPU where there is one
#   lint     clang-format, clang-tidy, shellcheck, ruff and mypy
#   asan     the host back end under AddressSanitizer and UndefinedBehaviorSanitizer
#   tsan     the host back end under ThreadSanitizer
#   fuzz     a short run of each fuzz target under libFuzzer, built by Clang
#   clone    builds a clone of this repository without nvcc, installs it with CMake and with pip, and uses it
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source tools/packages.sh

stages=("$@")
((${#stages[@]} > 0)) || stages=(release lint asan tsan fuzz clone)
for stage in "${stages[@]}"; do
  if [[ ! $stage =~ ^(release|lint|asan|tsan|fuzz|clone)$ ]]; then
    echo "There is no stage '$stage'. Choose among release, lint, asan, tsan, fuzz and clone." >&2
    exit 2
  fi
done

export NCCL_SOCKET_IFNAME=lo
need_packages "${build_packages[@]}" "${test_packages[@]}"

# Succeeds if Clang can link a program with libFuzzer.
has_libfuzzer() {
  mkdir -p build-fuzz
  clang++ -fsanitize=fuzzer,address -x c++ -o build-fuzz/probe - <<<'extern "C" int LLVMFuzzerTestOneInput() { return 0; }'
}

# The tests of the Python package skip without NumPy and PyTorch, which conda-forge has for the CPU alone.
get_test_python() {
  [[ -x build-python/bin/python ]] ||
    micromamba create --yes --prefix "$PWD/build-python" --override-channels --channel conda-forge \
      pytorch-cpu=2.14 python=3.13 numpy pip >/dev/null || return
  build-python/bin/python -m pip install --quiet --root-user-action=ignore expecttest==0.3.0
}

skipped=""
for stage in "${stages[@]}"; do
  echo "==== $stage, at $SECONDS s ===="
  if [[ $stage == lint ]]; then
    need_packages "${lint_packages[@]}"
    tools/lint.sh
  elif [[ $stage == fuzz ]]; then
    has_libfuzzer 2>/dev/null || need_packages "${fuzz_packages[@]}" || true
    if ! has_libfuzzer; then
      echo "Skipped: the fuzz stage needs clang++ with libFuzzer." >&2
      skipped=" but for the fuzz stage, which was skipped"
      continue
    fi
    cmake --preset fuzz
    cmake --build --preset fuzz
    ctest --preset fuzz
  elif [[ $stage == clone ]]; then
    need_packages git
    tests/system/install/from_clone.sh
  else
    options=(-DTUTTI_TESTS=ON -DTUTTI_WERROR=ON -DTUTTI_QUICK=ON)
    if [[ $stage == release ]] && command -v micromamba >/dev/null && get_test_python; then
      options+=(-DTUTTI_TEST_PYTHON="$PWD/build-python/bin/python")
    fi
    cmake --preset "$stage" "${options[@]}"
    cmake --build --preset "$stage"
    ctest --preset "$stage"
  fi
done
echo "==== All passed$skipped, in $SECONDS s ===="
