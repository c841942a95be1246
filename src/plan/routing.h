// Which way a job's data goes: how many channels there are, their rings and trees, the size of the FIFOs, and the
// transport and NIC of each link.
#pragma once

#include "algo/registry.h"
#include "plan/cluster_topology.h"
#include "transport/peer_link.h"

namespace tutti {

// The ids of link groups. Transfers are issued in no common order, and algorithms take different paths, so each has
// links of its own.
namespace link_groups {
inline constexpr int kSendRecv = 0;
inline constexpr int kCollectiveTransfers = 1;  // Of the collectives that are lowered to transfers.
inline constexpr int kAllPairs = 2;             // Of all schedules that are lowered as all-pairs.
inline constexpr int kFirstAlgorithm = 3;  // Then one for each row of the registry, and one for each schedule file.
}  // namespace link_groups

// The bytes of one FIFO, unless NCCL_BUFFSIZE says otherwise. Within a node the slots should stay in cache. A network
// wants longer messages, and more bytes in flight.
inline constexpr int64_t kUsualFifoBytes = 256 * kKiB;
inline constexpr int64_t kUsualNetworkFifoBytes = 1 * kMiB;

class Routing {
 public:
  // The topology must outlive it.
  Routing(const ClusterTopology& topology, const Settings& settings);

  int channels() const { return channels_; }
  const ChannelGraphs& graphs() const { return graphs_; }
  LinkGroup linkGroup(int id) const;

  // Transfers divide the channels among the peers, so that as many rounds as possible run at once.
  int channelsPerPeer() const { return std::max(1, channels_ / std::max(1, topology_.ranks() - 1)); }
  int roundsAtOnce() const { return channels_ / channelsPerPeer(); }
  ChannelSet channelsOfRound(int round) const {
    return ChannelSet::range((round - 1) % roundsAtOnce() * channelsPerPeer(), channelsPerPeer());
  }

  LinkRoute route(int rank, const LinkKey& key, ChannelSet channels) const;

 private:
  int chooseChannels() const;
  ChannelGraphs layOut(const Settings& settings) const;
  bool reversesRings(size_t node) const;
  std::vector<Nodes> arrange(topo::Graph topo::NodeTopology::*graph) const;
  int nicFor(int rank, const LinkKey& key, int channel) const;

  const ClusterTopology& topology_;
  int channels_;
  ChannelGraphs graphs_;
  LinkFormat format_;
};

}  // namespace tutti
