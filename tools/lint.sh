#!/usr/bin/env bash
# Checks the format and style of every source file.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

venv=build-lint/venv
if [[ ! -x $venv/bin/mypy ]]; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet ruff==0.14.0 mypy==1.18.2
fi
files '*.py' | xargs -0 "$venv/bin/ruff" check
files '*.py' | xargs -0 "$venv/bin/ruff" format --check
files '*.py' ':!tests' | xargs -0 "$venv/bin/mypy" --strict --ignore-missing-imports
files '*.sh' .ci/run | xargs -0 shellcheck --external-sources
files '*.h' '*.c' '*.cpp' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror

# clang-tidy cannot parse recent CUDA headers as device code, so .cu files are left to nvcc's warnings. Compiler warnings
# are turned off here, because the build reports them.
cmake --preset lint >/dev/null
sed -nE 's/^ *"file": "(.*\.(c|cpp|cxx))",?$/\1/p' build-lint/compile_commands.json | sort -u |
  xargs -d '\n' -n 1 -P "$(nproc)" clang-tidy -p build-lint --config-file=.clang-tidy --quiet --extra-arg=-w \
    2> >(grep -v ' generated\.$' >&2)
echo "Format and style are clean."
