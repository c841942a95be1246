// If all groups of nodes do the same, it is enough to play the first. A message to another group then stands for the
// one that the first group gets in the same way.
#pragma once

#include <functional>

#include "algo/channel_graphs.h"
#include "algo/schedule.h"

namespace tutti {

struct Fold {
  int nodes;        // Of the job.
  int playedNodes;  // The first ones.
  int ranksOnNode = 1;
  bool flipsBits = false;  // The groups are each other's images under XOR, and not under a shift.

  // Where `rank` comes to lie when the group of `anchor` is moved onto the first.
  int image(int rank, int anchor) const;
};

// The smallest fold that the schedules have, in whole multiples of `unit` nodes. Of a large job it compares a few
// groups.
Fold findFold(const Nodes& nodes, int unit, const std::function<Schedule(int rank)>& scheduleOf);

}  // namespace tutti
