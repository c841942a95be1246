#include "algo/registry.h"

#include <algorithm>

#include "algo/pairwise.h"
#include "algo/ring.h"

namespace tutti {

bool serves(Algorithm algorithm, Collective collective, int ranks) {
  const CollectiveInfo& about = info(collective);
  if (algorithm == Algorithm::pairwise) return about.pairwise;
  if (about.pairwise) return algorithm == Algorithm::twoShot && collective == Collective::allToAll && ranks > 1;
  if (ranks == 1 || algorithm == Algorithm::local) return ranks == 1 && algorithm == Algorithm::local;
  return algorithm == Algorithm::ring || algorithm == Algorithm::twoShot || !about.chunksAreBlocks();
}

ChannelGraphs::ChannelGraphs(std::vector<Nodes> rings, std::vector<Nodes> trees)
    : rings_(std::move(rings)), trees_(std::move(trees)) {
  for (const std::vector<int>& node : rings_[0]) ranks_ += static_cast<int>(node.size());
}

int ChannelGraphs::arrangement(Algorithm algorithm, int channel) const {
  return channel % static_cast<int>((algorithm == Algorithm::tree ? trees_ : rings_).size());
}

std::vector<int> ChannelGraphs::ring(int channel) const {
  std::vector<int> order;
  for (const std::vector<int>& node : rings_[arrangement(Algorithm::ring, channel)])
    order.insert(order.end(), node.begin(), node.end());
  return order;
}

Tree ChannelGraphs::tree(int channel) const {
  return {trees_[arrangement(Algorithm::tree, channel)], channel / static_cast<int>(trees_.size()) % 2};
}

int ChannelGraphs::variants(Algorithm algorithm) const {
  if (algorithm == Algorithm::tree) return static_cast<int>(trees_.size()) * (treeNodes() > 1 ? 2 : 1);
  return algorithm == Algorithm::ring ? static_cast<int>(rings_.size()) : 1;
}

Schedule ChannelGraphs::schedule(Algorithm algorithm, Collective collective, int root, int rank, int channel) const {
  switch (algorithm) {
    case Algorithm::ring: return ringSchedule(collective, ring(channel), rank, root);
    case Algorithm::tree: return treeSchedule(collective, tree(channel), rank, root);
    case Algorithm::oneShot:
    case Algorithm::twoShot: return directSchedule(shotsOf(algorithm), collective, ranks(), rank, root);
    case Algorithm::pairwise: return pairwiseSchedule(collective, ranks(), rank, root);
    case Algorithm::local:
    case Algorithm::custom: break;
  }
  return localSchedule(1);
}

Nodes evenNodes(int ranks, int nodes) {
  Nodes dealt(std::min(nodes, ranks));
  for (int rank = 0; rank < ranks; ++rank) dealt[rank * dealt.size() / ranks].push_back(rank);
  return dealt;
}

}  // namespace tutti
