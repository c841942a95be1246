// Tree: sums flow up to a root and copies flow down, in a number of hops that is logarithmic in the nodes.
//
// A binary tree wastes the links of its leaves, which are half of the nodes. So there are two trees, each serving half
// of the channels, and a node that has children in one is a leaf in the other. channel_graphs.h lays them out.
#include <algorithm>
#include <utility>

#include "algo/registry.h"

namespace tutti {
namespace {

// A rank's neighbours in a tree. The root has nothing above it.
struct Family {
  // With a `root`, the same edges hang from that rank. Only those between it and the tree's own root turn round.
  Family(const Tree& tree, int rank, int root = Tree::kNone) {
    int towardsRoot = tree.parent(rank);
    for (int at = root, from = Tree::kNone; at != Tree::kNone; from = std::exchange(at, tree.parent(at))) {
      if (at == rank) towardsRoot = from;
    }
    std::vector<int> neighbours = tree.children(rank);
    if (tree.parent(rank) != Tree::kNone) neighbours.push_back(tree.parent(rank));
    std::ranges::sort(neighbours);
    for (const int neighbour : neighbours) (neighbour == towardsRoot ? above : below).push_back(peer(neighbour));
  }
  bool isRoot() const { return above.empty(); }

  std::vector<Place> above;
  std::vector<Place> below;
};

// The two lanes overlap the phases: while one slice is still being summed, an earlier one is on its way down.
Schedule allReduce(const Family& family) {
  Lane up;
  Lane down;
  if (family.isRoot()) {
    up.step(0).from(input, family.below).complete().to(output, family.below);
  } else {
    up.step(0).from(input, family.below).to(family.above);
    down.step(0).from(family.above).to(output, family.below);
  }
  return {{}, {up, down}};
}

Schedule reduce(const Family& family) {
  Lane up;
  Step& step = up.step(0).from(input, family.below).to(family.above);
  if (family.isRoot()) step.complete().to(output);
  return {{}, {up}};
}

Schedule broadcast(const Family& family) {
  Lane down;
  down.step(0).from(family.isRoot() ? input : family.above[0]).to(output, family.below);
  return {{}, {down}};
}

}  // namespace

Schedule treeSchedule(const ScheduleRequest& request) {
  const Tree tree = request.graphs.tree(request.channel);
  switch (request.collective) {
    case Collective::reduce: return reduce(Family(tree, request.rank, request.root));
    case Collective::broadcast: return broadcast(Family(tree, request.rank, request.root));
    default: return allReduce(Family(tree, request.rank));
  }
}

}  // namespace tutti
