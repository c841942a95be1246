#include "algo/channel_graphs.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tutti {
namespace {

// A node's height is its count of trailing zero bits, so the odd nodes are the leaves. Node 0 sits above them all.
int binaryParent(int node, int count) {
  if (node == 0) return Tree::kNone;
  const int lowestBit = node & -node;
  const bool isLeftChild = (node & 2 * lowestBit) == 0;
  return isLeftChild && node + lowestBit < count ? node + lowestBit : node - lowestBit;
}

}  // namespace

Nodes evenNodes(int ranks, int nodes) {
  Nodes dealt(std::min(nodes, ranks));
  for (int rank = 0; rank < ranks; ++rank) dealt[rank * dealt.size() / ranks].push_back(rank);
  return dealt;
}

RankOrder::RankOrder(const Nodes& nodes) : nodeStarts_{0} {
  for (const std::vector<int>& node : nodes) {
    ranks_.insert(ranks_.end(), node.begin(), node.end());
    nodeStarts_.push_back(static_cast<int>(ranks_.size()));
  }
  positions_.resize(ranks_.size());
  nodeOfRank_.resize(ranks_.size());
  for (int node = 0, position = 0; node < std::ssize(nodes); ++node) {
    for (const int rank : nodes[node]) {
      positions_[rank] = position++;
      nodeOfRank_[rank] = node;
    }
  }
}

// The second half swaps odd and even nodes: by a mirror if their count is even, and otherwise by a shift.
int Tree::renamed(int node, int direction) const {
  if (half_ == 0) return node;
  const int count = order_.nodes();
  return count % 2 == 0 ? count - 1 - node : wrap(node + direction, count);
}

int Tree::parent(int rank) const {
  const int node = order_.nodeOf(rank);
  if (rank != order_.ranksOn(node).front()) return order_.ranks()[order_.positionOf(rank) - 1];
  const int above = binaryParent(renamed(node, -1), order_.nodes());
  return above == kNone ? kNone : order_.ranksOn(renamed(above, 1)).front();
}

std::vector<int> Tree::children(int rank) const {
  std::vector<int> found;
  const std::span<const int> chain = order_.ranksOn(order_.nodeOf(rank));
  if (rank != chain.back()) found.push_back(order_.ranks()[order_.positionOf(rank) + 1]);
  const int node = renamed(order_.nodeOf(rank), -1);
  // A child's number differs from its parent's by a power of two.
  for (int distance = 1; rank == chain.front() && distance < order_.nodes(); distance *= 2) {
    for (const int below : {node - distance, node + distance}) {
      if (below >= 0 && below < order_.nodes() && binaryParent(below, order_.nodes()) == node)
        found.push_back(order_.ranksOn(renamed(below, 1)).front());
    }
  }
  std::ranges::sort(found);
  return found;
}

ChannelGraphs::ChannelGraphs(const std::vector<Nodes>& rings, const std::vector<Nodes>& trees)
    : rings_(rings.begin(), rings.end()), trees_(trees.begin(), trees.end()) {}

int ChannelGraphs::orders(Graph graph) const {
  if (graph == Graph::ring) return static_cast<int>(rings_.size());
  return graph == Graph::tree ? static_cast<int>(trees_.size()) : 1;
}

}  // namespace tutti
