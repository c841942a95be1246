// Where a job's ranks are and what joins them. It holds facts only: routing.h, cost.h and planner.h decide from them.
// It needs no running job, so `tutti explain` can draw one up from a topology file.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/enum_set.h"
#include "device/placement.h"
#include "plan/peer_table.h"
#include "topo/node_topology.h"

namespace tutti {

class ClusterTopology {
 public:
  using NodeTopologies = std::vector<std::shared_ptr<const topo::NodeTopology>>;

  // `topologies` has one entry for each of the table's nodes. Every rank has the same arguments, and so the same facts.
  // Nodes that are alike in every way may share one topology object, and then only the first is examined.
  ClusterTopology(PeerTable peerTable, NodeTopologies topologies, bool networkIsRdma, const Settings& settings);

  const PeerTable& peerTable() const { return peerTable_; }
  int ranks() const { return static_cast<int>(seats_.size()); }
  int nodeOf(int rank) const { return seats_[rank].node; }
  int localRank(int rank) const { return seats_[rank].local; }
  const NodeTopologies& topologies() const { return topologies_; }
  const topo::NodeTopology& topologyOf(int rank) const { return *topologies_[nodeOf(rank)]; }
  Placement placement(int rank) const;

  Backend backend() const { return peerTable_.peers[0].device.backend; }
  // Host ranks that stand in for a topology file's GPUs are planned as those would be.
  bool isOnGpus() const { return backend() == Backend::cuda || topologies_[0]->standIns; }

  // The same either way round.
  Transport transport(int a, int b) const;
  // The shortest path between the GPUs of two ranks of one node, whether their transport takes it or not.
  topo::PathType pathBetween(int a, int b) const;
  bool usesNetwork() const { return usesNetwork_; }
  bool networkIsRdma() const { return networkIsRdma_; }
  // Whether some two ranks are joined by P2P or shared memory.
  bool usesMappedLinks() const;
  // Whether all ranks are on one GPU, and yet some are joined by host memory, and so through that GPU's PCIe link.
  bool sharesPcieLink() const;

  // Names two ranks between which a 128-byte store may arrive in pieces, as a clause, or is empty if there are none.
  // Within a GPU and over NVLink a 128-byte store arrives whole. A network announces its lines by a counter.
  std::string findPairWithoutWholeLines() const;
  // Whether some two GPUs of a node are joined by anything but P2P over NVLink.
  bool hasSlowPathInANode() const;

  // Whether ranks may use each other's buffers, and whether they will be able to even if none is registered.
  bool allowsZeroCopy() const { return allowsZeroCopy_; }
  bool expectsZeroCopy() const { return allowsZeroCopy_ && isOneAddressSpace_; }

 private:
  struct Seat {
    int node;
    int local;
  };

  static std::vector<Seat> seatsOf(const PeerTable& peerTable);
  std::vector<int> findDistinctNodes() const;
  // The first text that describe(a, b) gives for two ranks of one node.
  template <class Describe>
  std::string findPairInANode(Describe describe) const;
  bool joinsAnyPairInANodeBy(EnumSet<Transport> transports) const;
  bool isNvlinkConfirmed(int a, int b) const;
  bool isAllMapped() const;

  PeerTable peerTable_;
  NodeTopologies topologies_;
  std::vector<Seat> seats_;
  std::vector<int> distinctNodes_;
  bool usesNetwork_;
  bool networkIsRdma_;
  bool allowsZeroCopy_;
  bool isOneAddressSpace_;  // One process, and at most one GPU.
};

}  // namespace tutti
