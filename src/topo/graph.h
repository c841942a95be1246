// The result of a channel search. A channel is an order in which data passes through the GPUs of one node. As in NCCL,
// a "graph" is the set of channels of one shape, ring or tree, which all run at the same speed.
#pragma once

#include <algorithm>
#include <vector>

#include "topo/path_type.h"

namespace tutti::topo {

inline constexpr int kMaxChannels = 64;

// In a job of one node, a ring runs from its last GPU back to its first. In a job of several, it enters the node by a
// NIC at its first GPU and leaves by a NIC at its last. A tree is a chain within each node, and the chain's first GPU
// both sends to and receives from the NIC.
enum class Shape { ring, tree };

struct Channel {
  int entry = -1;  // `entry` and `exit` are indexes of NICs, or -1 in a job of one node.
  std::vector<int> order;
  int exit = -1;

  bool operator==(const Channel&) const = default;
};

struct Graph {
  Shape shape = Shape::ring;
  std::vector<Channel> channels;
  double speedIntra = 0;  // GB/s of each channel, within the node and between nodes. The search makes them equal.
  double speedInter = 0;
  double latencyInter = 0;             // Microseconds that the NICs add, where a file states them.
  PathType typeIntra = PathType::loc;  // The farthest path that a channel uses between two GPUs.
  PathType typeInter = PathType::loc;  // The farthest path that it uses between a GPU and a NIC.

  double bandwidth(bool betweenNodes = false) const {
    return static_cast<double>(channels.size()) * (betweenNodes ? std::min(speedIntra, speedInter) : speedIntra);
  }

  bool operator==(const Graph&) const = default;
};

struct Graphs {
  Graph ring{Shape::ring};
  Graph tree{Shape::tree};
};

// Whether a ring may leave a node by a different NIC than it entered by. The values are those of NCCL_CROSS_NIC.
enum class CrossNic { no, yes, ifFaster };

struct SearchOptions {
  CrossNic crossNic = CrossNic::ifFaster;
  int minChannels = 1;  // If the bounds conflict, the minimum wins.
  int maxChannels = kMaxChannels;
};

}  // namespace tutti::topo
