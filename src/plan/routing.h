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

// The bytes of one FIFO, unless NCCL_BUFFSIZE says otherwise. A wire and a block's fences both want many bytes in
// flight. But the host's slots should stay in cache, and so should those of ranks that share a GPU.
inline constexpr int64_t kLongFifoBytes = 1 * kMiB;
inline constexpr int64_t kShortFifoBytes = 256 * kKiB;

// GB/s where no topology gives a figure: of an H100's PCIe link in each direction at once, and of TCP over loopback.
inline constexpr double kPcieSpeed = 41;
inline constexpr double kLoopbackTcpSpeed = 2;

// What lies between the two ends of a transfer. Both find the same.
struct PeerPath {
  bool crossesNetwork = false;
  int channels = 1;
  double speed = 0;  // GB/s.

  bool operator==(const PeerPath&) const = default;
};

class Routing {
 public:
  // The topology must outlive it.
  Routing(const ClusterTopology& topology, const Settings& settings);

  // Those of a collective, which has a thread block for each.
  int channels() const { return channels_; }
  int blocksForTransfers() const { return blocksForTransfers_; }
  int mostBlocks() const { return std::max(channels_, blocksForTransfers_); }
  const ChannelGraphs& graphs() const { return graphs_; }
  LinkGroup linkGroup(int id) const;

  // The rounds of transfers are dealt to *queues*, of which there are no more than blocks. Queues run side by side, and
  // the rounds of one queue in turn, so over a network those can share their slots.
  int queues() const { return std::clamp(topology_.ranks() - 1, 1, blocksForTransfers_); }
  int queueOfRound(int round) const { return (round - 1) % queues(); }
  // A collective that is made of transfers has all rounds to run, so each queue has a fixed share of the blocks.
  int channelsPerRound() const { return blocksForTransfers_ / queues(); }
  ChannelSet channelsOfRound(int round) const {
    return ChannelSet::range(queueOfRound(round) * channelsPerRound(), channelsPerRound());
  }
  // A Send may be alone, so it has as many channels as fill its path. They are numbered from 0 for every peer.
  PeerPath pathBetween(int a, int b) const;
  PeerPath slowestPath() const;
  // The longest slice of a transfer over the network.
  size_t networkSliceBytes() const { return networkSliceBytes_; }

  LinkRoute route(int rank, const LinkKey& key, ChannelSet channels) const;

 private:
  int chooseChannels() const;
  int chooseBlocksForTransfers() const;
  PeerPath pathOfSpeed(double speed, bool crossesNetwork) const;
  PeerPath findNetworkPath() const;
  ChannelGraphs layOut(const Settings& settings) const;
  bool reversesRings(size_t node) const;
  std::vector<Nodes> arrange(topo::Graph topo::NodeTopology::*graph) const;
  int nicFor(int rank, const LinkKey& key, int channel) const;
  std::optional<int> findRelay(int rank, const std::vector<int>& nics) const;
  void keepOnReceiversRail(LinkRoute& route, int rank, const LinkKey& key, ChannelSet channels) const;

  const ClusterTopology& topology_;
  int channels_;
  int blocksForTransfers_;
  PeerPath networkPath_;
  ChannelGraphs graphs_;
  LinkFormat format_;
  size_t networkSliceBytes_;
  bool mayCrossRails_;
  bool mayRelay_;
};

}  // namespace tutti
