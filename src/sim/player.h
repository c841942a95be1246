// Plays one call, event by event. A lane begins a slice of a step when its sources have arrived and its destinations
// have room. The slice is then a flow, through the lane's thread block and the links that its stores cross. A message
// for another node is a second flow after that. Each arrives a latency later, and so does the news that a slot is free.
#pragma once

#include <climits>

#include "sim/program.h"

namespace tutti {

// What a library's kernel costs under one protocol, in microseconds.
struct KernelCost {
  double launch;
  double perStep = 0;   // For each slice of it.
  double perChunk = 0;  // For each chunk of a range but the first.
  double perPeer = 0;
  double perByte = 0;  // Of a slice, whatever the step.
  // For each byte that a block reads or writes.
  double bufferLoad;
  double bufferStore;
  double slotLoad;
  double slotStore;
  double withLanes = 1;  // How many times as long all that takes, if several lanes share the block.
  double payloadShare;
  std::array<double, 4> latency;  // By Wiring::Path.
  double perNetworkMessage;
  int slicesPerStep;  // INT_MAX for all.
  int slots = kSlots;
};

struct Playing {
  int channels;
  int64_t slices;
  double sliceBytes;  // Of each chunk.
  int lateRank = -1;
  double lateMicros = 0;
};

struct Timing {
  double micros = 0;
  PerResource busyMicros{};  // Of the busiest of each kind.
};

// One slice of one step. Its messages have numbers that are the same at both ends.
struct PlayedSlice {
  const SimulatedProgram::Lane& lane;
  int step;
  double begin;
  double end;
  std::vector<int64_t> received;
  std::vector<int64_t> sent;
};
using SliceObserver = std::function<void(const PlayedSlice&)>;

Timing play(const SimulatedProgram& program, const ClusterLinks& links, const KernelCost& cost, const Playing& playing,
            const SliceObserver& observer = {});

}  // namespace tutti
