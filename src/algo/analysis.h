// What a schedule asks of the machine, counted from its steps and from where its ranks lie. The cost model turns these
// counts into time, in the same way for a built-in algorithm and for a file.
#pragma once

#include <functional>
#include <string>

#include "algo/all_pairs.h"
#include "algo/channel_graphs.h"

namespace tutti {

// What runs a schedule in place of the general interpreter.
enum class Lowering : uint8_t {
  none,
  allPairs,   // See all_pairs.h.
  transfers,  // See transfers.h.
};

Lowering loweringOf(const JobSchedule& job);

// The messages on the longest chain of steps that wait for each other.
struct Hops {
  double inNodes = 0;
  double betweenNodes = 0;

  double total() const { return inNodes + betweenNodes; }
};

// Chunks that a rank reads and writes in one kind of memory.
struct Accesses {
  double loads = 0;
  double stores = 0;

  double total() const { return loads + stores; }
};

// Counts are in chunks, whatever the call's size, and are averaged over the channels.
struct Analysis {
  ScheduleForm form;
  Hops hops;

  // These are of the rank that has most to do.
  Accesses buffers;  // The caller's, and scratch.
  Accesses slots;
  double steps = 0;        // Of its longest lane.
  int lanes = 1;           // Those that have steps.
  double extraChunks = 0;  // Those that its steps handle beyond one each.
  double unevenness = 1;   // Its accesses on its busiest channel, over their average. A tree's halves differ.

  // Each of these is the most that any rank or node has, sent or received.
  double wireChunks = 0;  // Over one rank's links within its node, or over one node's links to the others.
  double chunksInNode = 0;
  double chunksInTurn = 0;  // The same, but a step that sends to several peers at once counts as one message.
  double networkChunksOfNode = 0;
  double networkChunksOfRank = 0;
  double messages = 0;
  double networkMessages = 0;
  int peersInNode = 0;
  double handOvers = 0;
  // Its ranks have two neighbours in their node, and one of them sends to other nodes. Channels can then go different
  // ways, and so use all the wires at once.
  bool isChain = true;

  AllPairsShape allPairs;    // The root's, if the schedule has that shape.
  std::string beyondLimits;  // Why the general kernel cannot hold it. Empty if it can.
};

// Gives one rank's schedule for one of the variants that the channels take in turn.
using ScheduleSource = std::function<Schedule(int variant, int rank)>;

// Small jobs are followed step by step. A job with more steps than can be followed quickly is taken to be symmetric,
// with all nodes doing as the root's does, so the time grows with the ranks and not with their square.
Analysis analyse(const ScheduleSource& source, int variants, Collective collective, int root,
                 const RankOrder& placement);

}  // namespace tutti
