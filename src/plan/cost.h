// A model of how long a call takes: a launch, a latency for each hop, and bytes over the tightest of three speeds: that
// of the channels' executors, of the memory that they work in, and of the wires.
//
// It knows no algorithm. What a call does comes from the analysis of its schedule. Within a node a schedule's time is a
// straight line in the call's size, so two of them cross only once, and one that has lost does not win again.
#pragma once

#include <array>
#include <cstddef>
#include <limits>

#include "algo/analysis.h"
#include "plan/plan_request.h"
#include "plan/wires.h"

namespace tutti {

// Speeds are in GB/s, and times in microseconds.
struct ExecutorCost {
  double launch;
  PerProtocol hop;  // Between ranks that share a memory.
  bool channelsRunAtOnce;
  double channelSpeed;             // Of writing a user's buffer.
  double loadWeight = 1;           // What it costs a channel to load a byte, if to store one costs 1.
  PerProtocol slotWeight;          // What a byte of data costs it in a slot, if it costs 1 in a buffer.
  PerProtocol memoryWeight{};      // The same for a GPU's memory, whose cache may hold the slots.
  PerProtocol bytesPerChannel;     // A chunk gets one more channel for each of these.
  PerProtocol perSlice{};          // What a channel stops for after each slice of a step, or each round of all-pairs.
  PerProtocol withLanes{1, 1, 1};  // How many times as long the bytes take, if several lanes divide the warps.
  double perTransfer = 0;          // What a launch of transfers takes longer, for having several works.
  double zeroCopyHop = 0;          // In place of `hop`: the buffer exchange, or its release.
  double perPeer = 0;              // Of an all-pairs schedule, at each hop.
  double perStep = 0;              // For a step that no hop accounts for.
  double perChunk = 0;             // See CostModel::microsPerChunk().
  // If some messages are ranges: what each step takes longer, and what takes the place of `channelSpeed`.
  PerProtocol perStepWithRanges{};
  double channelSpeedWithRanges = channelSpeed;
};

struct Estimate {
  int channels = 1;
  double latencyMicros = 0;
  double transferMicros = 0;
  // For calls that share a launch: the part of the latency that each pays, the time to move the bytes on one channel,
  // and that on the memory and the wires, which all channels share.
  double ownLatencyMicros = 0;
  double oneChannelMicros = 0;
  double sharedMicros = 0;

  double micros() const { return latencyMicros + transferMicros; }
};

// One way to run one call.
struct CostQuery {
  const PlanRequest& call;
  Lowering lowering;
  Protocol protocol;
};

// Zero copy is safe in place only where each byte is read and written by one rank, its owner.
constexpr bool mayUseZeroCopy(Shots shots, Protocol protocol) {
  return shots == Shots::two && protocol == Protocol::simple;
}

// Whether a call that may use it can do so by pull. A rank then keeps its result in its own output, which in a Reduce
// only the root has. And for a small call, asking whether the peers have registered their buffers costs more than it
// saves.
constexpr bool mayPull(Collective collective, size_t totalBytes) {
  return totalBytes >= 16 * kKiB && collective != Collective::reduce;
}

class CostModel {
 public:
  // Both must outlive it.
  CostModel(const ClusterTopology& topology, const Routing& routing);

  int channelsFor(const CostQuery& query, int chunks) const;
  Estimate estimate(const CostQuery& query, const Analysis& analysis) const;
  const ExecutorCost& executorFor(Lowering lowering) const;
  // For each chunk of a range but the first.
  double microsPerChunk(const CostQuery& query) const;

 private:
  PeerPath pathOf(const CostQuery& query) const { return query.call.path.value_or(slowestPath_); }
  bool usesTcp() const { return topology_.usesNetwork() && !topology_.networkIsRdma(); }
  double stretchOf(const CostQuery& query) const;
  int channelsWithin(int blocks, const CostQuery& query) const;
  int mostChannels(const CostQuery& query) const;
  Analysis asItRuns(const CostQuery& query, Analysis analysis) const;
  bool isZeroCopy(const CostQuery& query, const Analysis& analysis) const;
  double costOfRanges(const CostQuery& query, const Analysis& analysis) const;
  double latencyOfPass(const CostQuery& query, const Analysis& analysis) const;
  double channelNanosPerByte(const CostQuery& query, const Analysis& analysis) const;
  double wireNanosPerByte(const CostQuery& query, const Analysis& analysis) const;
  double nanosOnLinks(const CostQuery& query, const Analysis& analysis) const;
  double hiddenShare(const CostQuery& query, const Analysis& analysis) const;
  double fillMicros(const CostQuery& query, const Analysis& analysis, double transferMicros) const;
  void findLinkSpeeds(const topo::NodeTopology& node);
  double slicesPerByte(const CostQuery& query, const ScheduleForm& form) const;
  double slicesOfChunk(const CostQuery& query, const ScheduleForm& form) const;
  double turnsOf(const CostQuery& query, const Analysis& analysis) const;

  const ClusterTopology& topology_;
  const Routing& routing_;
  PeerPath slowestPath_;
  // The job goes at the pace of its slowest node.
  double memorySpeed_ = std::numeric_limits<double>::infinity();  // One rank's share.
  // Of a rank's links, or a node's NICs, in one direction. It takes `wires_` channels to use them all.
  double wireSpeed_ = std::numeric_limits<double>::infinity();
  int wires_ = 1;
  // Where the topology gives them: the speed of all a rank's links within its node, that to its farthest peer there,
  // and that of its nearest NICs.
  struct LinkSpeeds {
    double inNode = std::numeric_limits<double>::infinity();
    double toPeer = inNode;
    double nics = inNode;
  };
  std::optional<LinkSpeeds> linkSpeeds_;
  double pathSharers_ = 1;    // How many flows meet on a slow path within a node, if all ranks talk across it.
  PerProtocol wireInNode_{};  // What a hop takes longer than in shared memory.
  bool isOverPcie_ = false;
  double nicLatency_ = 0;
};

}  // namespace tutti
