#include "sim/folding.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/arithmetic.h"

namespace tutti {
namespace {

constexpr int kMostGroupsCompared = 32;

// All of a schedule that bears on its timing, with each peer under the number that `renamed` gives it.
std::vector<int> shapeOf(const Schedule& schedule, const std::function<int(int)>& renamed) {
  std::vector<int> shape;
  schedule.forEachStep([&](const Step& step) {
    shape.push_back(step.chunks.count);
    const auto first = std::ssize(shape);
    step.forEachOperand([&](const Place& place, bool isDestination) {
      const int who = place.isPeer() ? renamed(place.index) : place.isFifo() ? -2 - place.index : -1;
      shape.push_back(2 * who + (isDestination ? 1 : 0));
    });
    std::sort(shape.begin() + first, shape.end());
  });
  return shape;
}

// All numbers below `count` if they are few, and otherwise a sample.
std::set<int> someOf(int count) {
  std::set<int> some = {0, std::min(1, count - 1), count / 3, count / 2, count - 1};
  for (int each = 0; count <= kMostGroupsCompared && each < count; ++each) some.insert(each);
  return some;
}

bool holds(const Fold& fold, const std::function<Schedule(int rank)>& scheduleOf) {
  const auto shapeFromFirstGroup = [&](int rank) {
    return shapeOf(scheduleOf(rank), [&](int peer) { return fold.image(peer, rank); });
  };
  const int playedRanks = fold.playedNodes * fold.ranksOnNode;
  for (int rank = 0; rank < playedRanks; ++rank) {
    const std::vector<int> shape = shapeFromFirstGroup(rank);
    for (const int group : someOf(fold.nodes / fold.playedNodes)) {
      if (group != 0 && shapeFromFirstGroup(group * playedRanks + rank) != shape) return false;
    }
  }
  return true;
}

bool railsHold(const Fold& fold, int channel, int rank, const std::function<Schedule(int, int)>& scheduleOf) {
  const auto shapeOnRail = [&](int places) {
    return shapeOf(scheduleOf(fold.turnedChannel(channel, places), fold.turned(rank, places)),
                   [&](int peer) { return fold.turned(peer, -places); });
  };
  const std::vector<int> shape = shapeOnRail(0);
  for (int places = 1; places < fold.ranksOnNode; ++places) {
    if (shapeOnRail(places) != shape) return false;
  }
  return true;
}

}  // namespace

int Fold::image(int rank, int anchor) const {
  if (rails == Rails::byRank) rank = turned(rank, -anchor);
  if (playedNodes == nodes) return rank;
  const int offset = anchor / ranksOnNode / playedNodes * playedNodes;
  const int node = rank / ranksOnNode;
  return (flipsBits ? node ^ offset : wrap(node - offset, nodes)) * ranksOnNode + rank % ranksOnNode;
}

int Fold::turned(int rank, int places) const { return roundDown(rank, ranksOnNode) + wrap(rank + places, ranksOnNode); }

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
  return {count, count, ranksOnNode};
}

Fold withRailsFolded(Fold fold, int variants, const std::function<Schedule(int channel, int rank)>& scheduleOf) {
  if (fold.ranksOnNode == 1) return fold;
  Fold tried = fold;
  tried.rails = variants % fold.ranksOnNode == 0 ? Fold::Rails::byChannel : Fold::Rails::byRank;
  for (int channel = 0; channel < variants; channel += tried.channelStride()) {
    for (const int node : someOf(fold.playedNodes)) {
      for (int local = 0; local < fold.ranksOnNode; local += tried.rankStride()) {
        if (!railsHold(tried, channel, node * fold.ranksOnNode + local, scheduleOf)) return fold;
      }
    }
  }
  return tried;
}

}  // namespace tutti
