#include "sim/folding.h"

#include <algorithm>
#include <bit>
#include <set>

namespace tutti {
namespace {

constexpr int kMostGroupsCompared = 32;

// All of a schedule that bears on its timing, as seen from the first group.
std::vector<int> shapeOf(const Schedule& schedule, const Fold& fold, int rank) {
  std::vector<int> shape;
  schedule.forEachStep([&](const Step& step) {
    shape.push_back(step.chunks.count);
    const auto first = std::ssize(shape);
    step.forEachOperand([&](const Place& place, bool isDestination) {
      const int who = place.isPeer() ? fold.image(place.index, rank) : place.isFifo() ? -2 - place.index : -1;
      shape.push_back(2 * who + (isDestination ? 1 : 0));
    });
    std::sort(shape.begin() + first, shape.end());
  });
  return shape;
}

bool holds(const Fold& fold, const std::function<Schedule(int rank)>& scheduleOf) {
  const int groups = fold.nodes / fold.playedNodes;
  std::set<int> compared = {1, groups / 3, groups / 2, groups - 1};
  for (int group = 1; groups <= kMostGroupsCompared && group < groups; ++group) compared.insert(group);
  compared.erase(0);
  const int playedRanks = fold.playedNodes * fold.ranksOnNode;
  for (int rank = 0; rank < playedRanks; ++rank) {
    const std::vector<int> shape = shapeOf(scheduleOf(rank), fold, rank);
    for (const int group : compared) {
      const int twin = group * playedRanks + rank;
      if (shapeOf(scheduleOf(twin), fold, twin) != shape) return false;
    }
  }
  return true;
}

}  // namespace

int Fold::image(int rank, int anchor) const {
  if (playedNodes == nodes) return rank;
  const int offset = anchor / ranksOnNode / playedNodes * playedNodes;
  const int node = rank / ranksOnNode;
  return (flipsBits ? node ^ offset : wrap(node - offset, nodes)) * ranksOnNode + rank % ranksOnNode;
}

Fold findFold(const Nodes& nodes, int unit, const std::function<Schedule(int rank)>& scheduleOf) {
  const auto count = static_cast<int>(nodes.size());
  const auto ranksOnNode = static_cast<int>(nodes[0].size());
  if (nodes != evenNodes(count * ranksOnNode, count)) return {count, count};
  // A ring may run backward through every second node.
  for (const int played : {unit, 2 * unit}) {
    if (played >= count || count % played != 0) continue;
    for (const bool flipsBits : {false, true}) {
      const Fold fold{count, played, ranksOnNode, flipsBits};
      if ((!flipsBits || std::has_single_bit(static_cast<unsigned>(count))) && holds(fold, scheduleOf)) return fold;
    }
  }
  return {count, count};
}

}  // namespace tutti
