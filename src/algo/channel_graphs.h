// The rings and trees that the topology search has laid over a job's ranks, and on which algorithms run.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tutti {

// The ranks of each node.
using Nodes = std::vector<std::vector<int>>;

// Ranks 0 to N-1 dealt in order to `nodes` nodes, as evenly as they go.
Nodes evenNodes(int ranks, int nodes);

// Which ranks an algorithm's messages pass between.
enum class Graph : uint8_t {
  ring,       // Neighbours in the channel's ring.
  tree,       // Parents and children in the channel's tree.
  somePairs,  // Any that it likes, but only a few for each rank.
  rails,      // Those of a node, and those that have the same place in their nodes.
  allPairs,   // Every rank and every other, at once.
  onDemand,   // The two ends of each transfer, one after another.
};

// All ranks in a row, node by node. As a ring, it crosses between nodes as seldom as a ring can.
class RankOrder {
 public:
  explicit RankOrder(const Nodes& nodes);

  const std::vector<int>& ranks() const { return ranks_; }
  int positionOf(int rank) const { return positions_[rank]; }
  int nodes() const { return static_cast<int>(nodeStarts_.size()) - 1; }
  int nodeOf(int rank) const { return nodeOfRank_[rank]; }
  std::span<const int> ranksOn(int node) const {
    return std::span(ranks_).subspan(nodeStarts_[node], nodeStarts_[node + 1] - nodeStarts_[node]);
  }

 private:
  std::vector<int> ranks_;
  std::vector<int> positions_;
  std::vector<int> nodeOfRank_;
  std::vector<int> nodeStarts_;
};

// One half of the double binary tree. Between nodes the tree is binary, and inside a node the ranks hang in a chain
// from the first. A node that has children in one half is a leaf in the other.
class Tree {
 public:
  static constexpr int kNone = -1;

  // `half` is 0 or 1. The order must outlive the tree.
  Tree(const RankOrder& order, int half) : order_(order), half_(half) {}

  int parent(int rank) const;
  // In ascending order.
  std::vector<int> children(int rank) const;

 private:
  // Turns a node's number in the first half into its number in this one (direction 1), or back (-1).
  int renamed(int node, int direction) const;

  const RankOrder& order_;
  int half_;
};

// The search gives several orders for rings and several for trees, and the channels take them in turn.
class ChannelGraphs {
 public:
  ChannelGraphs(const std::vector<Nodes>& rings, const std::vector<Nodes>& trees);
  explicit ChannelGraphs(const Nodes& nodes) : ChannelGraphs({nodes}, {nodes}) {}

  int ranks() const { return static_cast<int>(rings_[0].ranks().size()); }
  // Says which ranks share a node.
  const RankOrder& placement() const { return rings_[0]; }
  // The same, unless nodes are only pretended.
  const RankOrder& treePlacement() const { return trees_[0]; }
  int treeNodes() const { return trees_[0].nodes(); }

  // Which of the searched orders a channel has.
  int orderIndex(Graph graph, int channel) const { return channel % orders(graph); }
  const RankOrder& ring(int channel) const { return rings_[orderIndex(Graph::ring, channel)]; }
  // The first round through the orders gets one half of the double tree, and the second round the other.
  Tree tree(int channel) const { return {trees_[orderIndex(Graph::tree, channel)], channel / orders(Graph::tree) % 2}; }

  int orders(Graph graph) const;
  // An algorithm has the same schedule on channel c as on channel c % variants.
  int variants(Graph graph) const {
    const bool hasTwoTrees = (graph == Graph::tree || graph == Graph::rails) && treeNodes() > 1;
    return orders(graph) * (hasTwoTrees ? 2 : 1);
  }

 private:
  std::vector<RankOrder> rings_;
  std::vector<RankOrder> trees_;
};

}  // namespace tutti
