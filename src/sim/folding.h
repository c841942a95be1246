// If all groups of nodes do the same, it is enough to play the first. A message to another group then stands for the
// one that the first group gets in the same way. Likewise one rail can stand for all, if the schedules stay the same
// when each node's ranks are turned round by a place.
#pragma once

#include <functional>

#include "algo/channel_graphs.h"
#include "algo/schedule.h"

namespace tutti {

struct Fold {
  enum class Rails {
    apart,
    byRank,     // A rank does what the one before it does. The first of each node is played.
    byChannel,  // It does so on the next channel, as in a ring or a tree. One channel in `ranksOnNode` is played.
  };

  int nodes;        // Of the job.
  int playedNodes;  // The first ones.
  int ranksOnNode = 1;
  bool flipsBits = false;  // The groups are each other's images under XOR, and not under a shift.
  Rails rails = Rails::apart;

  // Where `rank` comes to lie when `anchor` is moved onto the played rank that stands for it.
  int image(int rank, int anchor) const;

  // What stands in the place of a rank or a channel, so many rails on.
  int turned(int rank, int places) const;
  int turnedChannel(int channel, int places) const { return rails == Rails::byChannel ? channel + places : channel; }

  // From one that is played to the next.
  int rankStride() const { return rails == Rails::byRank ? ranksOnNode : 1; }
  int channelStride() const { return rails == Rails::byChannel ? ranksOnNode : 1; }
};

// The smallest fold of nodes that the schedules have, in whole multiples of `unit`. Of a large job it compares a few
// groups.
Fold findFold(const Nodes& nodes, int unit, const std::function<Schedule(int rank)>& scheduleOf);

// The same fold, with the rails folded too if the schedules allow it. The links may still forbid it.
Fold withRailsFolded(Fold fold, int variants, const std::function<Schedule(int channel, int rank)>& scheduleOf);

}  // namespace tutti
