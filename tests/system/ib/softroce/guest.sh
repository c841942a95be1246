#!/usr/bin/env bash
# Runs inside the guest, with run.sh's arguments: makes two Soft-RoCE HCAs on one cable, then tests or measures.
set -euo pipefail
shopt -s inherit_errexit
[[ -n ${TUTTI_SOFTROCE_GUEST-} ]] || {
  echo "This changes the network, so it runs only in the guest. Use run.sh." >&2
  exit 2
}
cd "$1"
shift

# The second name begins with the first, as mlx5_11 does with mlx5_1.
hcas=(rxe1 rxe11)

make_hcas() {
  ip link set lo up
  ip link add veth0 type veth peer name veth1
  for side in 0 1; do
    # Both addresses are this kernel's own, and it would drop packets that come in from one of them.
    echo 1 >"/proc/sys/net/ipv4/conf/veth$side/accept_local"
    echo 0 >"/proc/sys/net/ipv6/conf/veth$side/accept_dad"
    ip address add "10.77.0.$((side + 1))/24" dev "veth$side"
    ip link set "veth$side" mtu 9000 up
  done
  for side in 0 1; do rdma link add "${hcas[side]}" type rxe netdev "veth$side"; done
}

# Prints MiB/s for COUNT messages of BYTES.
perftest_rate() {
  local flags=(--gid-index 1 --size "$1" --iters "$2" --CPU-freq --output bandwidth)
  ib_write_bw --ib-dev "${hcas[1]}" "${flags[@]}" >/dev/null &
  for _ in {1..100}; do
    [[ -z $(ss --no-header --listening --tcp) ]] || break
    sleep 0.1
  done
  ib_write_bw --ib-dev "${hcas[0]}" "${flags[@]}" 127.0.0.1
  wait $!
}

median() { sort -n | awk '{value[NR] = $1} END {printf "%.1f", value[(NR + 1) / 2]}'; }

benchmark() {
  echo "MiB/s from ${hcas[0]} to ${hcas[1]}: the median of 3 runs of 64 MiB each, taken in turn."
  echo "| Message | Tutti | ib_write_bw |"
  echo "|---|---|---|"
  for kib in 32 128 512; do
    local ours=() theirs=() bytes=$((kib * 1024)) count=$((65536 / kib))
    for _ in 1 2 3; do
      ours+=("$(bin/ib_bandwidth "${hcas[@]}" "$bytes" "$count")")
      theirs+=("$(perftest_rate "$bytes" "$count")")
    done
    echo "| $kib KiB | $(printf '%s\n' "${ours[@]}" | median) | $(printf '%s\n' "${theirs[@]}" | median) |"
  done
}

make_hcas
ulimit -l unlimited
export TUTTI_BACKEND=host NCCL_SOCKET_IFNAME=lo TUTTI_TEST_TIMEOUT=120
if [[ ${1-} == --benchmark ]]; then
  benchmark
else
  exec bin/ib_tests --gtest_color=no "$@"
fi
