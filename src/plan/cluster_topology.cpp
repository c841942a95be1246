#include "plan/cluster_topology.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace tutti {

ClusterTopology::ClusterTopology(PeerTable peerTable, NodeTopologies topologies, bool networkIsRdma,
                                 const Settings& settings)
    : peerTable_(std::move(peerTable)),
      topologies_(std::move(topologies)),
      seats_(seatsOf(peerTable_)),
      distinctNodes_(findDistinctNodes()),
      usesNetwork_(peerTable_.nodes.size() > 1 || joinsAnyPairInANodeBy({Transport::network})),
      networkIsRdma_(networkIsRdma),
      allowsZeroCopy_(!settings.enabled("NCCL_P2P_DIRECT_DISABLE") && isAllMapped()),
      isOneAddressSpace_(std::ranges::all_of(peerTable_.peers, [&](const PeerInfo& peer) {
        return peer.sharesProcess(peerTable_.peers[0]) && peer.device.uuid == peerTable_.peers[0].device.uuid;
      })) {}

std::vector<ClusterTopology::Seat> ClusterTopology::seatsOf(const PeerTable& peerTable) {
  std::vector<Seat> seats(peerTable.peers.size());
  for (int node = 0; node < std::ssize(peerTable.nodes); ++node) {
    for (int local = 0; local < std::ssize(peerTable.nodes[node]); ++local)
      seats[peerTable.nodes[node][local]] = {node, local};
  }
  return seats;
}

std::vector<int> ClusterTopology::findDistinctNodes() const {
  std::vector<int> nodes;
  std::set<const topo::NodeTopology*> seen;
  for (int node = 0; node < std::ssize(topologies_); ++node) {
    if (seen.insert(topologies_[node].get()).second) nodes.push_back(node);
  }
  return nodes;
}

Placement ClusterTopology::placement(int rank) const {
  const topo::NodeTopology& topology = topologyOf(rank);
  if (topology.standIns) return {};
  return {topology.ranks[localRank(rank)].numa, topology.ranks[localRank(rank)].cores};
}

Transport ClusterTopology::transport(int a, int b) const {
  if (nodeOf(a) != nodeOf(b)) return Transport::network;
  const auto allows = [&](int from, int to) {
    return topologyOf(from).ranks[localRank(from)].peers[localRank(to)].direct;
  };
  return transportInNode(peerTable_.peers[a], peerTable_.peers[b], allows(a, b) && allows(b, a));
}

topo::PathType ClusterTopology::pathBetween(int a, int b) const {
  return topologyOf(a).ranks[localRank(a)].peers[localRank(b)].type;
}

template <class Describe>
std::string ClusterTopology::findPairInANode(Describe describe) const {
  for (const int index : distinctNodes_) {
    const std::vector<int>& node = peerTable_.nodes[index];
    for (size_t a = 0; a < node.size(); ++a) {
      for (size_t b = a + 1; b < node.size(); ++b) {
        if (std::string found = describe(node[a], node[b]); !found.empty()) return found;
      }
    }
  }
  return {};
}

bool ClusterTopology::joinsAnyPairInANodeBy(EnumSet<Transport> transports) const {
  return !findPairInANode([&](int a, int b) { return transports.contains(transport(a, b)) ? "found" : ""; }).empty();
}

bool ClusterTopology::usesMappedLinks() const {
  return joinsAnyPairInANodeBy({Transport::p2pDirect, Transport::p2pIpc, Transport::shm});
}

bool ClusterTopology::sharesPcieLink() const {
  return backend() == Backend::cuda && topologies_[0]->trivial && joinsAnyPairInANodeBy({Transport::shm});
}

// A topology can be mistaken, and LL128 over PCIe corrupts data silently. So on real GPUs it needs NVML's own word.
bool ClusterTopology::isNvlinkConfirmed(int a, int b) const {
  const PeerInfo& first = peerTable_.peers[a];
  const PeerInfo& second = peerTable_.peers[b];
  return topologyOf(a).standIns || first.sharesGpu(second) || first.overNvlink.contains(second.device.busId) ||
         second.overNvlink.contains(first.device.busId);
}

std::string ClusterTopology::findPairWithoutWholeLines() const {
  if (!isOnGpus()) return {};
  return findPairInANode([&](int a, int b) -> std::string {
    const Transport between = transport(a, b);
    if (between == Transport::network) return {};
    const topo::PathType path = pathBetween(a, b);
    if (path > topo::PathType::nvl || between == Transport::shm) {
      return fmt::format("ranks {} and {} are joined by {}, where a 128-byte store may arrive in pieces", a, b,
                         path > topo::PathType::nvl ? fmt::format("PCIe ({})", nameOf(path)) : "host memory");
    }
    if (!isNvlinkConfirmed(a, b))
      return fmt::format("NVML does not confirm that NVLink carries the P2P of ranks {} and {}", a, b);
    const auto generationOf = [&](int rank) { return topologyOf(rank).ranks[localRank(rank)].sm; };
    return generationOf(a) == generationOf(b) ? "" : fmt::format("the GPUs of ranks {} and {} differ", a, b);
  });
}

bool ClusterTopology::hasSlowPathInANode() const {
  const auto describe = [&](int a, int b) {
    const bool isThroughHost = !topologyOf(a).standIns && transport(a, b) == Transport::shm;
    return isThroughHost || pathBetween(a, b) > topo::PathType::nvl ? "found" : "";
  };
  return isOnGpus() && !findPairInANode(describe).empty();
}

// Whether every rank can map the kind of memory that the others' buffers are in, and may.
bool ClusterTopology::isAllMapped() const {
  if (usesNetwork_ || std::ranges::any_of(peerTable_.peers, &PeerInfo::p2pDisabled)) return false;
  return backend() == Backend::host || !joinsAnyPairInANodeBy({Transport::shm});
}

}  // namespace tutti
