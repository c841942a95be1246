// A lane of a schedule in the form that both executors start from: its FIFOs numbered as ports, and each range bound to
// the size of its buffer.
#pragma once

#include <vector>

#include "exec/work.h"

namespace tutti {

struct BoundOperand {
  Place::Kind kind;
  int port = -1;     // For a FIFO.
  BoundRange range;  // For a buffer.

  bool isPort() const { return port >= 0; }
};

struct BoundStep {
  BoundRange chunks;
  int lowestChunk;
  bool completesReduction;
  std::vector<BoundOperand> sources;
  std::vector<BoundOperand> destinations;
};

struct LanePort {
  Place fifo;
  bool sends;
};

struct BoundLane {
  BoundLane(const Lane& lane, const ScheduleForm& form, const MemoryCells& cells);

  std::vector<LanePort> ports;
  std::vector<BoundStep> steps;
};

// On a GPU, the warps of a lane do not wait for each other. They need not while a chunk of memory is always used under
// one chunk number, because a byte then falls to the same thread in every step. This says for each step whether it
// could clash with an earlier one in another way, and so needs a barrier before it.
std::vector<bool> findBarriers(const BoundLane& lane, const MemoryCells& cells);

// Whether each step handles one chunk, under its own number, and none uses scratch.
bool usesOnlyOwnChunks(const BoundLane& lane);

}  // namespace tutti
