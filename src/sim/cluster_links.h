// The physical links of a modelled cluster: those of each node, and the fabric between the nodes.
#pragma once

#include <array>
#include <optional>

#include "sim/flows.h"
#include "sim/folding.h"
#include "sim/modelled_job.h"

namespace tutti {

// What can hold a call up, apart from latency.
enum class Resource { blocks, nvlink, pcie, cpuLink, nic, uplink, proxy };
inline constexpr std::array kResourceNames = {"blocks", "NVLink", "PCIe", "CPU link", "NIC", "uplink", "proxy"};
using PerResource = std::array<double, kResourceNames.size()>;

struct Fabric {
  enum class Kind {
    oneSwitch,
    rails,    // A leaf switch for each NIC's index.
    fatTree,  // A leaf switch for each `nodesOnLeaf` nodes.
  };

  Kind kind = Kind::oneSwitch;
  double oversubscription = 1;  // A leaf's speed towards its NICs, over that towards the other leaves.
  int nodesOnLeaf = 4;

  int foldingUnit() const { return kind == Kind::fatTree ? nodesOnLeaf : 1; }
};

// A rank's NVLinks, its GPU's PCIe link or its nearest NIC, in both directions.
struct SlowLink {
  Resource kind;
  int rank;
  double share;  // Of its speed.
};

// How a FIFO's messages travel.
struct Wiring {
  enum class Path { local, nvlink, pcie, network };

  Path path = Path::local;
  std::vector<FlowNetwork::Use> byStores;   // While the sender's step runs.
  std::vector<FlowNetwork::Use> byNetwork;  // After it.
  double extraLatency = 0;                  // Of the NICs, and of the switches beyond the first.
};

// It has links only for the nodes that a fold plays.
class ClusterLinks {
 public:
  // The job must be of a modelled node. It and the routing must outlive this.
  ClusterLinks(const ModelledJob& job, const Routing& routing, const topo::Paths& paths, const Fabric& fabric,
               const Fold& fold, const std::optional<SlowLink>& slowLink);

  // In bytes a microsecond.
  const std::vector<double>& capacities() const { return capacities_; }
  Resource kindOf(int link) const { return kinds_[link]; }

  // With folded rails, it has the load of all rails on the links of the first, and is nothing if the rails differ.
  std::optional<Wiring> wiringOf(int sender, int receiver, int linkGroup, int channel) const;

 private:
  using Uses = std::vector<FlowNetwork::Use>;

  Wiring wiringOnOneRail(int sender, int receiver, int linkGroup, int channel) const;
  std::optional<Uses> foldUses(const std::vector<Wiring>& rails, Uses Wiring::*part) const;
  void add(Resource kind, double gigabytesPerSecond);
  void slowDown(const SlowLink& slow);
  int gpuOf(int rank) const { return job_.topology.localRank(rank) % paths_.gpuCount(); }
  int firstLinkOf(int rank) const;
  void addRoute(std::vector<FlowNetwork::Use>& uses, int rank, const topo::Route& route, bool isBetweenGpus) const;
  void crossFabric(Wiring& wiring, int sender, int fromNic, int receiver, int toNic) const;

  const ModelledJob& job_;
  const Routing& routing_;
  const topo::Paths& paths_;
  Fabric fabric_;
  Fold fold_;
  int linksOfNode_;
  int firstUplink_ = 0;
  std::vector<double> capacities_;
  std::vector<Resource> kinds_;
};

// Adds to the link's entry if it has one.
void addUse(std::vector<FlowNetwork::Use>& uses, FlowNetwork::Use use);

}  // namespace tutti
