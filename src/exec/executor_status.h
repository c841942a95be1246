// What an executor tells the health monitor. It is host memory that kernels write too, so reading it asks nothing of
// CUDA.
#pragma once

#include <cstdint>

#include "base/arithmetic.h"

namespace tutti {

// Names what a GPU has begun to run: a replay of the graph with this capture id, or else one of the two values below.
using StartId = uint32_t;
inline constexpr StartId kNoStart = 0;
inline constexpr StartId kDirectStart = 1;  // The oldest batch outside a graph that had yet to start.

// It is made from zeroed memory, and accessed through atomic references.
struct ExecutorStatus {
  static constexpr uint32_t kPeerMarks = 1 << 14;
  static constexpr uint32_t kStartsKept = 1 << 16;

  // A kernel that has waited long says so here, again and again: its batch in the upper half, and the milliseconds in
  // the lower.
  uint64_t kernelWait;
  // Set, again and again, while the executor waits for all other ranks at once.
  uint8_t awaitsAll;
  uint8_t peerMarks[kPeerMarks];
  // The *start log*. Graphs are replayed without a call, so while a communicator has any, only its kernels know in
  // which order the calls run. Start number n, counted from 1, is logged as n in the upper half and a StartId.
  uint64_t starts[kStartsKept];

  // Set, again and again, while the executor waits for a message from `peer`, or for room to send it one.
  TUTTI_HOST_DEVICE uint8_t& awaits(int peer) { return peerMarks[static_cast<uint32_t>(peer) % kPeerMarks]; }
};

}  // namespace tutti
