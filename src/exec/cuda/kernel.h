// The kernels, as the host sees them: their shape, their arguments and their launch.
//
// A channel is a thread block. Schedules of the all-pairs shape have the kernels in all_pairs/, and the kernel in
// general/ interprets every other. There, each lane of the schedule is run by a *warp group*, which is a pipeline:
//   the dispatcher  walks the program, waits for the peers' counters, and turns each slice into a *copy op*;
//   the movers      carry the ops out: load, reduce, store. They know nothing of algorithms;
//   the post warp   waits for the movers, fences, and publishes the counters.
// So the movers never stop for a counter or a fence, and wait for each other only where a step asks for a barrier.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <span>
#include <vector>

#include "exec/block_size.h"
#include "exec/executor_status.h"
#include "exec/work.h"
#include "trace/trace_record.h"

namespace tutti {

// A block is faster with a multiprocessor and all its registers to itself. But when the communicators of a GPU have
// more channels than that allows, two blocks must fit on one, or they could not all be resident together.
enum class Density { onePerMultiprocessor = 1, twoPerMultiprocessor = 2 };

// A block grows beyond `blockWarps` where it must, to give each warp group a mover.
constexpr int moversPerGroup(int blockWarps, int lanes) { return std::max(blockWarps / lanes - kHelperWarps, 1); }

// A *row* is the data that a warp holds at 16 bytes a thread, and a *tile* the rows that it has in flight.
TUTTI_HOST_DEVICE constexpr int rowBytes(Protocol protocol) {
  return protocol == Protocol::ll128 ? 4 * kLl128DataBytes : 16 * kWarpThreads;
}
TUTTI_HOST_DEVICE constexpr int rowsInFlight(Protocol protocol) { return protocol == Protocol::ll ? 2 : 4; }

TUTTI_HOST_DEVICE constexpr int tileBytes(Protocol protocol) { return rowsInFlight(protocol) * rowBytes(protocol); }

// A channel's tracks in a trace: each lane's steps and then its waits, and last that of the all-pairs kernels.
inline constexpr int kTracksPerChannel = 2 * kMaxLanes + 1;

// What a communicator's kernels leave for each other, in GPU memory.
struct KernelState {
  uint32_t abandoned;                               // Once set, by a kernel that gave up or by the host, none starts.
  uint32_t starts;                                  // How many are in the start log. See ExecutorStatus.
  alignas(128) uint32_t collectives[kMaxChannels];  // See call_count.cuh.
};

// What every kernel is told. Only the last two fields differ from launch to launch.
struct KernelContext {
  LinkFormat format;
  int32_t ranks;
  int32_t rank;
  const TraceRings* trace;        // In GPU memory. Null unless the run is traced.
  const uint32_t* stopRequested;  // In host memory, where the host sets it.
  KernelState* state;
  ExecutorStatus* status;
  uint32_t batch;
  uint32_t collectives;  // Those of the batch if this is its last launch, and otherwise 0.
};

// Large arguments make a launch slower, so the common case has kernels of its own: one work, with a block for each of
// its channels from block 0 on.
struct OneWork {
  Work work;
};

// The works of any other launch. A few travel among the kernel's arguments, of which there may be 4 KiB. More are in a
// *work list* in host memory, which has those of block 0, then those of block 1, and so on.
struct StoredWorks {
  const Work* works;  // Null if there is none.
  uint32_t firstOfBlock[kMaxChannels + 1];
};

struct ManyWorks {
  static constexpr size_t kMostInline = 24;

  StoredWorks list;
  uint32_t count;  // Of those here.
  Work works[kMostInline];
};

template <class Works>
struct Arguments {
  KernelContext context;
  StartId start;
  // Only for the general kernel: the warps of a group, a bit for each lane that gets one, and whether a block may let
  // the next kernel start once its dispatchers have ended.
  uint8_t groupWarps;
  uint8_t lanes;
  bool admitsNextKernel;
  Works works;
};
static_assert(sizeof(Arguments<ManyWorks>) <= 4096);

inline constexpr bool kHasLaunchEvents = CUDART_VERSION >= 12030;

struct Launch {
  const KernelContext& context;
  std::span<const Work> works;
  const StoredWorks* list;  // Null unless the works are more than ManyWorks holds.
  cudaStream_t stream;
  Density density;
  int blockWarps;
  bool mayStartEarly;  // See awaitEarlierKernels().
  bool isInRemoteDomain;
  StartId start;      // What the kernel is to write in the start log.
  cudaEvent_t event;  // If not null, it is recorded once all blocks have started.

  bool isOneWork() const {
    return works.size() == 1 && works[0].firstBlock == 0 && works[0].blocks == works[0].channels;
  }
};

// The works have the same number of lanes, and either all or none are plain.
cudaError_t launchGeneralKernel(const Launch& launch);
std::vector<const void*> generalKernels();
size_t sharedBytesOfGeneral();

// For a launch with no works, which only counts calls and logs a start.
cudaError_t launchCountingKernel(const Launch& launch);

// Writes the GPU's timer, in nanoseconds.
cudaError_t launchClockReader(uint64_t* reading, cudaStream_t stream);

// For the one work of a communicator that has one rank. It takes as many blocks as the copy can use.
cudaError_t launchCopyKernel(const Launch& launch);
std::vector<const void*> copyKernels();

// How many of the works, from the first, can share an all-pairs kernel.
size_t countSharingAllPairsKernel(std::span<const Work> works);
cudaError_t launchAllPairsKernel(const Launch& launch);
std::vector<const void*> allPairsKernels();
size_t sharedBytesOfAllPairs(int ranks);

}  // namespace tutti
