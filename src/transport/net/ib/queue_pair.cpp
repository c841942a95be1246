#include "transport/net/ib/queue_pair.h"

#include <algorithm>

#include "base/retry.h"
#include "transport/link.h"

namespace tutti::ib {
namespace {

constexpr uint8_t kRnrTimer = 12;  // 0.64 ms
constexpr uint8_t kRnrRetryForEver = 7;
constexpr uint8_t kHopLimit = 255;

void requireCompatible(const Nic& nic, const PortAddress& peer, const std::string& peerName) {
  const PortAddress own = PortAddress::of(nic);
  if (own.isRoce == peer.isRoce && isIpv4(own.gid) == isIpv4(peer.gid)) return;
  const char* remedy = own.isRoce != peer.isRoce
                           ? "one is InfiniBand and the other RoCE. Choose ports of one kind with NCCL_IB_HCA"
                           : "one is IPv4 and the other IPv6. Check NCCL_IB_GID_INDEX and NCCL_IB_ADDR_FAMILY";
  throw Error(ncclInvalidUsage, fmt::format("{} ({}) cannot reach {} ({}): {} on both hosts.", nic.name(), own.text(),
                                            peerName, peer.text(), remedy));
}

}  // namespace

PortAddress PortAddress::of(const Nic& nic) {
  PortAddress address{};
  address.gid = nic.gid.gid;
  address.lid = nic.attributes.lid;
  address.mtu = nic.attributes.active_mtu;
  address.isRoce = nic.isRoce();
  address.needsGlobalRoute = nic.isRoce() || (nic.attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
  return address;
}

std::string PortAddress::text() const { return isRoce ? "GID " + textOf(gid) : fmt::format("LID {}", lid); }

QueuePair::QueuePair(const Nic& nic, const Options& options, ibv_cq* completions) : nic_(nic), options_(options) {
  // An adaptively routed message is two requests.
  ibv_qp_init_attr shape{
      .qp_context = completions->cq_context,
      .send_cq = completions,
      .recv_cq = completions,
      .cap = {.max_send_wr = 2 * kSlots, .max_recv_wr = kSlots, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = IBV_QPT_RC};
  pair_.reset(verbs().createQp(nic.hca->domain(), &shape));
  if (const int failure = errno; !pair_) throw verbsError("make a queue pair on " + nic.name(), failure);

  ibv_qp_attr init{.qp_state = IBV_QPS_INIT,
                   .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
                   .pkey_index = options.pkeyIndex,
                   .port_num = nic.port};
  const int fields = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  if (const int failure = verbs().modifyQp(get(), &init, fields)) {
    throw systemError(fmt::format("bind a queue pair to {} with NCCL_IB_PKEY={}", nic.name(), options.pkeyIndex),
                      failure);
  }
}

Ece QueuePair::offeredEce() const {
  ibv_ece ece{};
  return options_.usesEce && verbs().queryEce(get(), &ece) == 0 ? Ece{ece.vendor_id, ece.options} : Ece{};
}

void QueuePair::acceptEce(const Ece& peer) {
  // mlx5 answers the query even where it has no ECE, with no options. It then refuses to set any.
  const Ece own = offeredEce();
  if (peer.options == 0 || own.options == 0 || peer.vendor != own.vendor) return;
  ibv_ece ece{.vendor_id = peer.vendor, .options = peer.options};
  if (const int failure = verbs().setEce(get(), &ece); failure != 0 && failure != EOPNOTSUPP)
    throw systemError(fmt::format("set the ECE options of {} (NCCL_IB_ECE_ENABLE=0 does without)", nic_.name()),
                      failure);
}

void QueuePair::connect(const PortAddress& peer, uint32_t peerNumber, const std::string& peerName,
                        const std::stop_token& stop) {
  requireCompatible(nic_, peer, peerName);
  ibv_qp_attr receiving{.qp_state = IBV_QPS_RTR,
                        .path_mtu = std::min(nic_.attributes.active_mtu, static_cast<ibv_mtu>(peer.mtu)),
                        .dest_qp_num = peerNumber,
                        .ah_attr = routeTo(peer),
                        .max_dest_rd_atomic = 1,
                        .min_rnr_timer = kRnrTimer};
  ibv_qp_attr sending{.qp_state = IBV_QPS_RTS,
                      .max_rd_atomic = 1,
                      .timeout = options_.timeout,
                      .retry_cnt = options_.retryCount,
                      .rnr_retry = kRnrRetryForEver};
  const int receivingFields = IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_AV | IBV_QP_RQ_PSN |
                              IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  const int sendingFields =
      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;

  // On RoCE the kernel looks up the peer's MAC address in the first step, so that is where a missing route shows. The
  // lookup also times out when thousands of ranks connect at once.
  int failure = 0;
  Retry retry(Retry::Clock::now() + options_.connectTime);
  do {
    failure = verbs().modifyQp(get(), &receiving, receivingFields);
  } while (failure == ETIMEDOUT && retry.pause(stop));
  if (failure == 0) failure = verbs().modifyQp(get(), &sending, sendingFields);
  if (failure == 0) return;
  const std::string action =
      fmt::format("reach {} ({}) from {} ({})", peerName, peer.text(), nic_.name(), PortAddress::of(nic_).text());
  throw Error(ncclSystemError, fmt::format("{} {}", systemError(action, failure).what(), adviceOnReaching(nic_)));
}

// Within an InfiniBand subnet the LID is enough. Anywhere else a packet needs the global header, with its GIDs.
ibv_ah_attr QueuePair::routeTo(const PortAddress& peer) const {
  ibv_ah_attr route{.dlid = peer.lid, .sl = options_.serviceLevel, .port_num = nic_.port};
  const PortAddress own = PortAddress::of(nic_);
  if (own.needsGlobalRoute || peer.needsGlobalRoute || own.gid.global.subnet_prefix != peer.gid.global.subnet_prefix) {
    route.is_global = 1;
    route.grh = {.dgid = peer.gid,
                 .sgid_index = static_cast<uint8_t>(nic_.gid.gid_index),
                 .hop_limit = kHopLimit,
                 .traffic_class = options_.trafficClass};
  }
  return route;
}

const char* adviceOnReaching(const Nic& nic) {
  return nic.isRoce() ? "Check that the peer is alive and that the two addresses can ping each other, or choose others "
                        "with NCCL_IB_HCA and NCCL_IB_GID_INDEX."
                      : "Check that the peer is alive and that both ports are in one fabric and partition, or choose "
                        "others with NCCL_IB_HCA and NCCL_IB_PKEY.";
}

}  // namespace tutti::ib
