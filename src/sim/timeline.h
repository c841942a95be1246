// A schedule laid out in time, from the verifier's run of it.
//
// A message to a peer takes one *round*, and a step takes no time: it runs as soon as its lane has reached it, its
// sources have arrived and its destinations have room. So the number of rounds is the longest chain of messages.
#pragma once

#include <string>
#include <vector>

#include "algo/channel_graphs.h"
#include "algo/verify/verifier.h"

namespace tutti {

// What one chunk of memory or of a message holds.
struct ChunkContent {
  std::vector<int> ranks;  // Whose inputs are in it, in ascending order.
  int chunk;               // Of the whole call.

  auto operator<=>(const ChunkContent&) const = default;
};

struct TimedMessage {
  int round;  // From 1. A hand-over takes no time, and has the round at whose end it happens.
  StepId sender;
  Place to;
  std::vector<ChunkContent> chunks;
  const Step* receipt = nullptr;  // Null if it is never read.

  int receiver() const { return to.isPeer() ? to.index : sender.rank; }
  bool isAdded() const { return receipt != nullptr && receipt->sources.size() > 1; }
};

struct TimedWrite {
  int round;  // At whose end it happens. Zero is before the first.
  int rank;
  Place::Kind buffer;
  int chunk;  // Of that buffer.
  ChunkContent content;
};

struct Timeline {
  // Of the job's first variant. The job must outlive it. If that is wrong, it goes as far as the verifier did.
  explicit Timeline(const JobSchedule& job, int nodeCount = 1);

  // Zero if the rank lacks the buffer.
  int chunksIn(Place::Kind buffer, int rank) const;
  ChunkContent inputAt(int rank, int chunk) const;
  std::string title() const { return schedule.name + ": " + schedule.purpose(); }

  const JobSchedule& schedule;
  Nodes nodes;                          // To be marked. It is empty if there is one, or one for each rank.
  std::vector<TimedMessage> messages;   // Between ranks: by round, and then by sender and receiver.
  std::vector<TimedMessage> handOvers;  // Between the lanes of a rank, in the same order.
  std::vector<TimedWrite> writes;       // By round.
  int rounds = 0;
  Verification verification;
};

}  // namespace tutti
