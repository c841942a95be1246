# shellcheck shell=bash
# The Debian and Ubuntu packages that Tutti needs, and how the scripts get them. Meant to be sourced.
# shellcheck disable=SC2034  # The scripts that source this use the lists.

build_packages=(g++ cmake ninja-build pkg-config libboost-dev libfmt-dev libcli11-dev nlohmann-json3-dev
  libibverbs-dev libhwloc-dev libpugixml-dev libpmix-dev)
test_packages=(libgtest-dev librapidcheck-dev python3 dpkg-dev file iproute2 openmpi-bin libopenmpi-dev mpich
  qemu-system-x86 busybox-static cpio kmod zstd ibverbs-providers ibverbs-utils perftest spin libsimgrid-dev python3-venv)
# The test of the HTML page skips without a browser. Ubuntu's Chromium is a snap, which cannot read the tests' files.
if ((EUID == 0)) && grep -qsx ID=debian /etc/os-release; then
  test_packages+=(chromium chromium-driver python3-selenium)
fi
# So does the test under Slurm. Where systemd runs, installing that would start its daemons.
if ((EUID == 0)) && [[ ! -d /run/systemd/system ]]; then
  test_packages+=(slurmctld slurmd slurm-client)
fi
fuzz_packages=(clang libclang-rt-dev)
lint_packages=(git clang-format clang-tidy shellcheck python3-venv)

# As root, installs those of the given packages that are missing. Otherwise lists them and fails, unless
# CMAKE_PREFIX_PATH is set: then they may be there, and CMake will say if they are not.
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Make sure that you have the equivalents of: $*" >&2
    return
  fi
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID == 0)); then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
    return
  fi
  echo "These packages are missing. To install them: sudo apt-get install ${missing[*]}" >&2
  [[ -n ${CMAKE_PREFIX_PATH:-} ]] || return 1
  echo "Going on, in case CMAKE_PREFIX_PATH has them." >&2
}
