// All that the runtime asks of this layer: one call that studies a node for the ranks on it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "topo/graph.h"
#include "topo/paths.h"

namespace tutti {
class Settings;
}

namespace tutti::topo {

struct TopologyOptions {
  std::string topologyFile;  // One that cannot be opened gives a warning, and one that is malformed an error.
  std::string graphFile;     // Likewise.
  Levels levels;
  SearchOptions search;
  bool wantsXml = false;

  // Sets `wantsXml` if a dump file is named, and leaves the channel bounds to the caller.
  static TopologyOptions from(const Settings& settings);
};

// A rank without a GPU. Where there is a topology file with G GPUs, local rank r stands in for its GPU r mod G.
inline constexpr int64_t kHostRank = -1;

struct TopologyRequest {
  TopologyOptions options;
  std::vector<int64_t> ranks;  // For each local rank, DeviceInfo::busId or (for all) kHostRank. They may repeat.
  bool multiNode = false;
  std::vector<std::string> nics;  // The network's, such as "mlx5_0:1" or "eth0". Stand-ins use the file's instead.
};

// Ranks are indexes into TopologyRequest::ranks, and NICs into `nics`.
struct NodeTopology {
  struct Reach {
    PathType type = PathType::loc;  // Of the shortest path. LOC between ranks that share a GPU or have none.
    double bandwidth = 0;           // GB/s, by way of host memory if it is not direct. 5000 within a GPU.
    bool direct = false;            // P2P, or GPUDirect RDMA, is allowed.

    bool operator==(const Reach&) const = default;
  };

  struct Rank {
    int gpu = -1;            // Its `dev`.
    int sm = 0;              // 90 for compute capability 9.0, or 0 if unknown.
    int numa = -1;           // With `standIns`, this and `cores` are the file's, and need not exist here.
    std::vector<int> cores;  // Empty if unknown. Some may be outside the process's affinity.
    std::vector<Reach> peers;
    std::vector<Reach> nics;
    std::vector<int> nearestNics;

    bool operator==(const Rank&) const = default;
  };

  // Host ranks with no file, and ranks on one GPU of a one-node job, need no study. They get one channel in rank order
  // and no figure but a nominal speed.
  bool trivial = false;
  bool standIns = false;
  std::vector<std::string> nics;
  std::vector<Rank> ranks;
  Graph ring;               // Each channel's `order` lists every local rank, with those that share a GPU side by side.
  Graph tree;               // As many channels as the ring, unless a graph file says otherwise.
  std::string topologyXml;  // These two are empty without `wantsXml`.
  std::string graphXml;

  bool operator==(const NodeTopology&) const = default;
};

NodeTopology discoverTopology(const TopologyRequest& request);

std::string encode(const NodeTopology& topology);
NodeTopology decodeTopology(std::string_view bytes);

// The GPUs of a topology file. Throws if it cannot be read.
int countGpus(const std::string& topologyFile);

// The next two functions are steps of discoverTopology() that `tutti topo` also runs.

// Returns this machine, with its devices placed as the topology file says if there is one.
Node loadMachine(const TopologyOptions& options);

// Returns the ring and the tree, each from the graph file if that has channels for it, and otherwise from the search.
Graphs findGraphs(const Node& node, const Paths& paths, bool multiNode, const TopologyOptions& options);

}  // namespace tutti::topo
