// The entry to src/topo. discoverTopology() describes one node for the ranks that run on it, in three steps:
// - discovery.h and topology_file.h build a Node, the model of the machine's devices.
// - paths.h finds the route between each pair of GPUs, and between each GPU and each NIC.
// - search.h packs rings and trees onto the links, as channels.
//
// A "local rank" is an index among the node's ranks. A "stand-in" is a rank of the host back end that plays a GPU of
// the topology file, so that any machine can be tried without GPUs.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "topo/discovery.h"
#include "topo/graph.h"
#include "topo/paths.h"

namespace tutti {
class Settings;
}

namespace tutti::topo {

struct TopologyOptions {
  // If either file cannot be opened, it is ignored with a warning. If it is malformed, that is an error.
  std::string topologyFile;
  std::string graphFile;
  Levels levels;
  SearchOptions search;
  bool wantsXml = false;
  std::optional<Node> modelledNode;  // For stand-ins, in place of the topology file.

  // Reads the options from NCCL's variables. `wantsXml` is set if a dump file is named. The bounds on the number of
  // channels are left for the caller to set.
  static TopologyOptions from(const Settings& settings);
};

// In place of a bus id, this marks a rank without a GPU. If there is a topology file with G GPUs, local rank r stands
// in for its GPU r mod G.
inline constexpr int64_t kHostRank = -1;

// The NICs that one rank's network has opened. They differ within a node if, say, each rank has its own NCCL_IB_HCA.
struct RankNics {
  std::vector<std::string> names;
  std::vector<std::string> withGpuDirect;  // Those of them that can write to its GPU's memory.

  friend auto wireFields(RankNics& self) { return std::tie(self.names, self.withGpuDirect); }
};

struct TopologyRequest {
  TopologyOptions options;
  // The bus id of each local rank's GPU, or kHostRank for all of them. Ranks that share a GPU have equal entries.
  std::vector<int64_t> ranks;
  bool multiNode = false;
  // The NICs that the network transport will use, such as "mlx5_0:1" or "eth0". Stand-ins use the file's NICs instead.
  std::vector<std::string> nics;
  std::vector<RankNics> nicsByRank;    // If it is empty, every rank has all of `nics`.
  std::vector<OwnDevices> ownDevices;  // Of any of the ranks.
  // Pairs of local ranks that cannot use P2P, however near their GPUs are. The search takes them through host memory.
  std::set<std::pair<int, int>> withoutP2p;

  // Sets `nicsByRank`, and `nics` to all that any rank has.
  void setNics(std::vector<RankNics> byRank);
};

// What the planner needs to know about a node. Ranks are indexes into TopologyRequest::ranks, and NICs into `nics`.
struct NodeTopology {
  // The path from a rank's GPU to a peer's GPU or to a NIC.
  struct Reach {
    // The type of the shortest path. It is LOC between ranks that share a GPU or have none, and DIS to a NIC that
    // the rank has not opened.
    PathType type = PathType::loc;
    // GB/s of the route that is used, which is through host memory unless `direct`. It is 5000 within one GPU.
    double bandwidth = 0;
    bool direct = false;  // P2P, or GPUDirect RDMA, is allowed.

    bool operator==(const Reach&) const = default;
  };

  struct Rank {
    int gpu = -1;            // The GPU's Gpu::dev.
    int sm = 0;              // 90 for compute capability 9.0, or 0 if unknown.
    int numa = -1;           // With `standIns`, this and `cores` are the file's, and need not exist here.
    std::vector<int> cores;  // Empty if unknown. Some may be outside the process's affinity.
    std::vector<Reach> peers;
    std::vector<Reach> nics;
    std::vector<int> nearestNics;
    double nvlinkBandwidth = 0;  // GB/s of all its GPU's NVLinks to the peers together.

    bool operator==(const Rank&) const = default;
  };

  // Set if discovery and the search play no part, which is so for host ranks with no topology file and for a one-node
  // job on one GPU. There is then one channel in rank order, and every bandwidth is a nominal figure.
  bool trivial = false;
  bool standIns = false;
  std::vector<std::string> nics;
  std::vector<Rank> ranks;
  Graph ring;  // The `order` of each channel lists every local rank. Ranks that share a GPU are next to each other.
  Graph tree;  // As many channels as the ring, unless a graph file says otherwise.
  std::string topologyXml;  // The contents of the two dump files, if `wantsXml` is set.
  std::string graphXml;

  bool operator==(const NodeTopology&) const = default;
};

NodeTopology discoverTopology(const TopologyRequest& request);

// One rank of a node runs discoverTopology(), and sends the result to the other ranks in this encoding.
std::string encode(const NodeTopology& topology);
NodeTopology decodeTopology(std::string_view bytes);
// Before that, each rank sends it its own devices.
std::string encode(const OwnDevices& devices);
OwnDevices decodeOwnDevices(std::string_view bytes);

// Returns the number of GPUs in a topology file. It throws if the file cannot be read.
int countGpus(const std::string& topologyFile);

// The next two functions are steps of discoverTopology() that `tutti topo` also runs.

// Returns this machine, with its devices placed as the topology file says if there is one.
Node loadMachine(const TopologyOptions& options, const std::vector<OwnDevices>& ownDevices = {});

// Returns the ring and the tree, each from the graph file if that has channels for it, and otherwise from the search.
Graphs findGraphs(const Node& node, const Paths& paths, bool multiNode, const TopologyOptions& options);

}  // namespace tutti::topo
