// A model of how long a call takes: a launch, a latency for each hop, and bytes over the tightest of three speeds: that
// of the channels' executors, of the memory that they work in, and of the wires.
#pragma once

#include <array>
#include <cstddef>
#include <limits>

#include "algo/registry.h"

namespace tutti {

using PerProtocol = std::array<double, kProtocols.size()>;

inline constexpr double kUnlimited = std::numeric_limits<double>::infinity();

// Speeds are in GB/s, and times in microseconds.
struct ExecutorCost {
  double launch;
  PerProtocol hop;  // Between ranks that share a memory.
  bool channelsRunAtOnce;
  double channelSpeed;          // Of reading or writing a user's buffer.
  PerProtocol slotWeight;       // What a byte of data costs in a slot, if it costs 1 in a buffer.
  PerProtocol bytesPerChannel;  // A chunk gets one more channel for each of these.
  double zeroCopyHop = 0;       // In place of `hop`: a greeting, or its release.
  double perPeer = 0;           // For each rank that a step deals with.
};

// What one algorithm's channels run over.
struct PathCost {
  PerProtocol wireInNode{};  // What a hop takes longer than in shared memory.
  double hopBetweenNodes = 0;
  double speed = kUnlimited;  // Of one rank's wires together, in one direction,
  int width = 1;              // once this many channels are in use.
};

struct CostModel {
  ExecutorCost executor;
  ExecutorCost directExecutor;
  double memorySpeed;  // One rank's share.
  PathCost ring;       // Direct has the same wires to spread its peers over.
  PathCost tree;
};

// Fitted to ranks that share an H100, and to processes on an x86 server.
inline constexpr ExecutorCost kGpuExecutor{3.8, {1, 1.05, 2.65}, true, 44, {1.37, 0.73, 0.47}, {2048, 4096, 8192}};
inline constexpr ExecutorCost kGpuDirectExecutor{0.76, {1.41, 0, 6.3}, true, 44, {2.46, 0, 1.77}, {1024, 0, 4096}, 2.86,
                                                 0.42};
inline constexpr ExecutorCost kHostExecutor{0.2, {0.2, 0.3, 0.4}, false, 60, {30, 15, 4}, {1 << 20, 1 << 20, 1 << 20},
                                            0.4};
inline constexpr double kGpuMemorySpeed = 2900;
inline constexpr double kHopOverTcp = 12;
inline constexpr double kLoopbackTcpSpeed = 2;
// Assumed, and never measured.
inline constexpr PerProtocol kWireOfNvlink = {0.15, 0.8, 0.8};
inline constexpr PerProtocol kWireOfPcie = {0.45, 1.4, 3.1};
inline constexpr double kHopOverRdma = 7;

// What an algorithm asks of its busiest rank, whatever the size.
struct Shape {
  int chunks = 1;       // That a block is cut into.
  int hopsInNodes = 0;  // On the longest path of one slice.
  int hopsBetweenNodes = 0;
  // Chunks read or written by a whole channel. A lane that has half of one counts double.
  int bufferAccesses = 2;
  int slotAccesses = 0;
  int chunksSent = 0;
  int peers = 0;  // Only for Direct.
  bool isZeroCopy = false;
};

// For Pairwise, that of one transfer. With `zeroCopy`, a peer's buffer takes the place of each pair of slot accesses.
Shape shapeOf(const ChannelGraphs& layout, Algorithm algorithm, Collective collective, bool zeroCopy = false);

struct Plan {
  Algorithm algorithm;
  Protocol protocol;
  int channels;
  double latencyMicros;
  double transferMicros;

  double micros() const { return latencyMicros + transferMicros; }
};

// `blockBytes` is the call's count in bytes.
Plan estimate(const CostModel& model, const Shape& shape, size_t blockBytes, Algorithm algorithm, Protocol protocol,
              int maxChannels);

}  // namespace tutti
