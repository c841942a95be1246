// A model of how long a call takes: a launch, a latency for each hop, and bytes over the tightest of three speeds: that
// of the channels' executors, of the memory that they work in, and of the wires.
//
// It knows no algorithm. What a call does comes from the analysis of its schedule.
#pragma once

#include <array>
#include <cstddef>
#include <limits>

#include "algo/analysis.h"
#include "plan/routing.h"

namespace tutti {

using PerProtocol = std::array<double, kProtocols.size()>;

// Speeds are in GB/s, and times in microseconds.
struct ExecutorCost {
  double launch;
  PerProtocol hop;  // Between ranks that share a memory.
  bool channelsRunAtOnce;
  double channelSpeed;          // Of reading or writing a user's buffer.
  PerProtocol slotWeight;       // What a byte of data costs in a slot, if it costs 1 in a buffer.
  PerProtocol bytesPerChannel;  // A chunk gets one more channel for each of these.
  double zeroCopyHop = 0;       // In place of `hop`: the buffer exchange, or its release.
  double perPeer = 0;           // Of an all-pairs schedule.
  double perStep = 0;           // For a step that no hop accounts for.
  double perChunk = 0;          // For each chunk of a range but the first.
  // If some messages are ranges: what each step takes longer, and what takes the place of `channelSpeed`.
  PerProtocol perStepWithRanges{};
  double channelSpeedWithRanges = channelSpeed;
};

struct Estimate {
  int channels = 1;
  double latencyMicros = 0;
  double transferMicros = 0;

  double micros() const { return latencyMicros + transferMicros; }
};

// One way to run one call.
struct CostQuery {
  Collective collective;
  size_t blockBytes;  // The call's count in bytes.
  Lowering lowering;
  Protocol protocol;
};

// Zero copy is safe in place only where each byte is read and written by one rank, its owner.
constexpr bool mayUseZeroCopy(Shots shots, Protocol protocol) {
  return shots == Shots::two && protocol == Protocol::simple;
}

class CostModel {
 public:
  // Both must outlive it.
  CostModel(const ClusterTopology& topology, const Routing& routing);

  int channelsFor(const CostQuery& query, int chunks) const;
  Estimate estimate(const CostQuery& query, const Analysis& analysis) const;

 private:
  const ExecutorCost& executorFor(Lowering lowering) const;
  Analysis asItRuns(const CostQuery& query, Analysis analysis) const;
  bool isZeroCopy(const CostQuery& query, const Analysis& analysis) const;
  double latencyOf(const CostQuery& query, const Analysis& analysis, double channelBytes) const;
  double slotWeightOf(const CostQuery& query, double channelBytes) const;
  double wireSpeedOf(const CostQuery& query, const Analysis& analysis, int channels) const;

  const ClusterTopology& topology_;
  const Routing& routing_;
  // The job goes at the pace of its slowest node.
  double memorySpeed_ = std::numeric_limits<double>::infinity();  // One rank's share.
  double wireSpeed_ =
      std::numeric_limits<double>::infinity();  // Of a rank's links, or a node's NICs, in one direction,
  int wires_ = 1;                               // once this many channels are in use.
  double pathSharers_ = 1;    // How many flows meet on a slow path within a node, if all ranks talk across it.
  PerProtocol wireInNode_{};  // What a hop takes longer than in shared memory.
  double hopBetweenNodes_ = 0;
  double perNetworkMessage_ = 0;
};

}  // namespace tutti
