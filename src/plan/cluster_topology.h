// Where a job's ranks are and what joins them: transports, NICs, channels, and what those cost.
// It needs no running job, so `tutti explain` can draw one up from a topology file.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plan/cost.h"
#include "plan/peer_table.h"
#include "topo/node_topology.h"
#include "transport/peer_link.h"

namespace tutti {

class ClusterTopology {
 public:
  // `surveys` has one entry for each of the roster's nodes. Every rank has the same arguments, and so the same map.
  // Nodes that are alike in every way may share one survey object, and then only the first is examined.
  ClusterTopology(PeerTable peerTable, std::vector<std::shared_ptr<const topo::NodeTopology>> topologies,
                  bool networkIsRdma, const Settings& settings);

  const PeerTable& peerTable() const { return peerTable_; }
  const topo::NodeTopology& topologyOf(int rank) const { return *topologies_[seats_[rank].node]; }
  int localRank(int rank) const { return seats_[rank].local; }
  bool usesNetwork() const { return usesNetwork_; }
  int channels() const { return channels_; }
  const ChannelGraphs& layout() const { return layout_; }
  const CostModel& costs() const { return costs_; }

  // Why LL128 must not be chosen unasked. Empty if it may.
  const std::string& ll128Hazard() const { return ll128Hazard_; }

  // Why Direct cannot run under a protocol, and why it should not be chosen unasked. Each is empty if there is no
  // reason.
  std::string directObstacle(Protocol protocol) const;
  const std::string& directDrawback() const { return directDrawback_; }

  // Whether ranks may lend each other their buffers, and whether they will be able to even if none is registered.
  bool allowsZeroCopy() const { return allowsZeroCopy_; }
  bool expectsZeroCopy() const { return allowsZeroCopy_ && isOneAddressSpace_; }

  // Such as "2 ranks, 1 node, 1 GPU, one process, P2P, zero copy, 32 channels". Times that are measured in one job hold
  // in another that reads the same.
  std::string describe() const;

  // The same either way round.
  Transport transport(int a, int b) const;
  LinkRoute route(int rank, const LinkKey& key, ChannelSet channels) const;
  Placement placement(int rank) const;

 private:
  struct Seat {
    int node;
    int local;
  };

  static std::vector<Seat> seatsOf(const PeerTable& peerTable);
  std::vector<int> findDistinctNodes() const;
  bool isOnGpus() const { return peerTable_.peers[0].device.backend == Backend::cuda || topologies_[0]->standIns; }
  bool anyPairInANodeUsesNetwork(bool uses) const;
  int chooseChannels() const;
  ChannelGraphs layOut(const Settings& settings) const;
  bool reversesRings(size_t node) const;
  std::vector<Nodes> arrange(topo::Graph topo::NodeTopology::*graph) const;
  CostModel costModel(bool networkIsRdma) const;
  PathCost pathCost(topo::Graph topo::NodeTopology::*graph, bool networkIsRdma) const;
  std::string findLl128Hazard() const;
  std::string findDirectDrawback() const;
  bool isAllMapped() const;
  int nicFor(int rank, const LinkKey& key, int channel) const;

  PeerTable peerTable_;
  std::vector<std::shared_ptr<const topo::NodeTopology>> topologies_;
  std::vector<Seat> seats_;
  std::vector<int> distinctNodes_;
  bool usesNetwork_;
  bool networkIsRdma_;
  int channels_;
  ChannelGraphs layout_;
  CostModel costs_;
  std::string ll128Hazard_;
  std::string directDrawback_;
  bool allowsZeroCopy_;
  bool isOneAddressSpace_;  // One process, and at most one GPU.
};

}  // namespace tutti
