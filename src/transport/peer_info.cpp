#include "transport/peer_info.h"

#include <unistd.h>

#include <algorithm>

#include "base/process.h"

namespace tutti {
namespace {

bool reaches(const PeerInfo& from, const PeerInfo& to) {
  return from.sharesGpu(to) || std::ranges::count(from.device.reachable, to.device.uuid) != 0;
}

bool allowsP2p(const PeerInfo& a, const PeerInfo& b) {
  if (a.p2pDisabled || b.p2pDisabled) return false;
  return a.device.backend == Backend::host ? a.sharesProcess(b) : reaches(a, b) && reaches(b, a);
}

}  // namespace

PeerInfo PeerInfo::here(const Device& device, const Settings& settings) {
  const std::string hostId = settings.text("NCCL_HOSTID");
  return {.hostName = shortHostName(),
          .hostId = hostId.empty() ? machineIdentity() : hostId,
          .pidNamespace = tutti::pidNamespace(),
          .pid = getpid(),
          .device = device.info(),
          .p2pDisabled = settings.enabled("NCCL_P2P_DISABLE"),
          .shmDisabled = settings.enabled("NCCL_SHM_DISABLE"),
          .credentials = processCredentials()};
}

Transport transportInNode(const PeerInfo& a, const PeerInfo& b, bool withinP2pLevel) {
  if (withinP2pLevel && allowsP2p(a, b)) return a.sharesProcess(b) ? Transport::p2pDirect : Transport::p2pIpc;
  return a.allowsShm(b) ? Transport::shm : Transport::network;
}

}  // namespace tutti
