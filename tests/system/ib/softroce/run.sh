#!/usr/bin/env bash
# Runs the IB tests, or the benchmark, on real libibverbs and Soft-RoCE in an emulated guest.
#
#   run.sh BUILD_FOLDER [ARGUMENTS OF ib_tests]
#   run.sh BUILD_FOLDER --benchmark
#
# The guest has no network card. It mounts this machine's root read-only, so the programs run as they were built.
# The status is the guest's, or 77 where this machine cannot run one.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

[[ $# -ge 1 && -x $1/bin/ib_tests ]] || {
  echo "Usage: $0 BUILD_FOLDER [--benchmark | ARGUMENTS OF ib_tests], after building with -DTUTTI_TESTS=ON" >&2
  exit 2
}
here=$(dirname "$(realpath "$0")")
build=$(realpath "$1")
cache=$build/softroce
shift

skip() {
  echo "Skipped: $*"
  exit 77
}

require_programs() {
  [[ $(uname -m) == x86_64 ]] || skip "the guest is x86-64, and this machine is $(uname -m)."
  local need
  for need in "$@"; do
    command -v "${need%:*}" >/dev/null || skip "${need%:*} is missing. Install ${need#*:}."
  done
  if ldd "$(command -v busybox)" &>/dev/null; then skip "busybox is not static. Install busybox-static."; fi
  [[ -e /etc/libibverbs.d/rxe.driver ]] || skip "libibverbs has no Soft-RoCE driver. Install ibverbs-providers."
}

# The packages of the distribution's usual kernel. Ubuntu keeps its modules apart, and the RDMA ones apart again.
kernel_packages() {
  { apt-cache depends linux-image-amd64 linux-image-generic 2>/dev/null || true; } |
    awk '$1 == "Depends:" && $2 ~ /^linux-(image|modules-extra)-[0-9]/ && !seen[$2]++ {
           print $2
           if ($2 ~ /-generic$/ && sub(/-image-/, "-modules-", $2)) print $2
         }'
}

# Unpacks a kernel without installing it, and keeps only the image and an initramfs with the modules that we need.
prepare_kernel() {
  local packages package version
  mapfile -t packages < <(kernel_packages)
  [[ ${#packages[@]} -gt 0 ]] || skip "apt knows no kernel package. Run apt-get update."
  (cd "$work" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "${packages[@]}") ||
    skip "apt cannot download ${packages[*]}."
  for package in "$work"/*.deb; do dpkg-deb --extract "$package" "$work/kernel"; done
  [[ -e $work/kernel/lib ]] || ln -s usr/lib "$work/kernel/lib"
  version=$(ls "$work/kernel/lib/modules")
  depmod -b "$work/kernel" "$version"

  mkdir -p "$work/base"/{bin,modules,host}
  cp "$(command -v busybox)" "$work/base/bin/"
  # rdma_rxe needs crc32_generic without saying so.
  modprobe -d "$work/kernel" -S "$version" --show-depends -a virtio_pci 9pnet_virtio 9p crc32_generic veth rdma_rxe |
    awk '$1 == "insmod" && !seen[$2]++ {print $2}' >"$work/modules"
  local module count=10
  while read -r module; do
    # Numbered in the order of loading.
    case $module in
      *.zst) zstd -dc "$module" ;;
      *.xz) xz -dc "$module" ;;
      *) cat "$module" ;;
    esac >"$work/base/modules/$((count++)).ko"
  done <"$work/modules"
  archive "$work/base" >"$cache/base.cpio"
  mv "$work/kernel/boot/vmlinuz-$version" "$cache/vmlinuz"
}

archive() { (cd "$1" && find . | cpio --create --format=newc --quiet); }

# The kernel unpacks archives that are joined end to end, so this run's files go after the cached ones.
prepare_initramfs() {
  mkdir "$work/run" "$work/out"
  cp "$here/init.sh" "$work/run/init"
  printf '%q ' exec "$here/guest.sh" "$build" "$@" >"$work/run/job"
  { cat "$cache/base.cpio" && archive "$work/run"; } >"$work/initrd"
}

boot() {
  timeout --foreground -k 5 1000 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 2048 \
    -nic none -nodefaults -display none -serial stdio -no-reboot \
    -kernel "$cache/vmlinuz" -initrd "$work/initrd" -append "console=ttyS0 quiet panic=-1 mitigations=off" \
    -virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap \
    -virtfs "local,path=${work//,/,,}/out,mount_tag=out,security_model=none" </dev/null
}

require_programs qemu-system-x86_64:qemu-system-x86 busybox:busybox-static cpio:cpio modprobe:kmod rdma:iproute2
[[ ${1-} != --benchmark ]] || require_programs ib_write_bw:perftest
mkdir -p "$cache" || skip "$cache cannot be written."
work=$(mktemp -d "$cache/run.XXXXXX")
trap 'rm -rf "$work"' EXIT

[[ -e $cache/vmlinuz ]] || prepare_kernel
prepare_initramfs "$@"
boot
# QEMU succeeds whatever became of the guest.
[[ -s $work/out/status ]] || {
  echo "The guest stopped before its job had finished." >&2
  exit 1
}
exit "$(<"$work/out/status")"
