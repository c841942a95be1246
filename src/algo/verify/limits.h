// What the executors ask of a schedule, beyond being right.
#pragma once

#include "algo/schedule.h"

namespace tutti {

inline constexpr int kMaxLanes = 4;
inline constexpr int kMaxOperands = 16;  // The sources and destinations of one step.

// A *port* is a lane's end of a FIFO. On a GPU one thread of a warp looks after each, and the lanes of a thread block
// share the memory for them.
inline constexpr int kMaxLanePorts = 32;
inline constexpr int kMaxBlockPorts = 64;
TUTTI_HOST_DEVICE constexpr int portsPerLane(int lanes) {
  return lanes <= kMaxBlockPorts / kMaxLanePorts ? kMaxLanePorts : kMaxBlockPorts / kMaxLanes;
}

// Throws a VerifyError if the general kernel cannot hold the schedule's lanes, ports or operands.
void checkSizes(const Schedule& schedule, int rank);

// Throws a VerifyError if two lanes use one chunk of memory and one of them writes it. A message between them may seem
// to order the two, but it is not sent when its chunk is empty, and under LL it orders nothing but its own data.
void checkLanesShareNoMemory(const Schedule& schedule, Collective collective, int rank, int root);

}  // namespace tutti
