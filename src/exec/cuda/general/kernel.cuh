// The general kernel, which interprets any schedule. kernel.h describes its warps.
#pragma once

#include "exec/cuda/general/dispatcher.cuh"
#include "exec/cuda/general/mover.cuh"
#include "exec/cuda/general/post_warp.cuh"
#include "exec/cuda/launch.cuh"
#include "exec/cuda/tracer.cuh"
#include "exec/cuda/work_cursor.cuh"

namespace tutti {

struct GeneralSharedMemory {
  CopyOpQueue queues[kMaxLanes];
  Port ports[kMaxBlockPorts];
  Work works[WorkCursor::kWorksPerWarp];  // If the launch has many. The dispatchers divide them.
  uint32_t warpsLeft;                     // Of the warp groups whose dispatchers still run.
};

__device__ __forceinline__ Port* portsOf(GeneralSharedMemory& shared, int lane, unsigned busyLanes) {
  const int lanes = kWarpThreads - __clz(static_cast<int>(busyLanes));
  return shared.ports + lane * portsPerLane(lanes);
}

// A dispatcher's share of the room for works.
struct Room {
  Work* works;
  int size;
};

template <class TheDispatcher>
__device__ __forceinline__ void dispatch(const OneWork& one, Room /*room*/, int lane, TheDispatcher& dispatcher) {
  dispatcher.run(one.work, blockIdx.x, lane);
}

// Works follow each other through a warp group with no barrier between them. That is safe as long as the schedules that
// share a link and a number of lanes give that link to the same lane, and a launch gives it to one block.
template <class TheDispatcher>
__device__ __forceinline__ void dispatch(const ManyWorks& many, Room room, int lane, TheDispatcher& dispatcher) {
  for (WorkCursor cursor(many); !cursor.done(); __syncwarp()) {
    const int count = cursor.take(room.works, room.size, threadInWarp(), kWarpThreads);
    __syncwarp();
    const Work& seen = room.works[min(threadInWarp(), count - 1)];
    const bool isOurs = threadInWarp() < count && seen.hasBlock(blockIdx.x) && (seen.busyLanes >> lane & 1) != 0;
#pragma unroll 1
    for (unsigned left = __ballot_sync(kWholeWarp, isOurs); left != 0; left &= left - 1) {
      const Work& work = room.works[__ffs(static_cast<int>(left)) - 1];
#pragma unroll 1
      for (int channel = static_cast<int>(blockIdx.x) - work.firstBlock; channel < work.channels;
           channel += work.blocks) {
        if (!dispatcher.run(work, channel, lane)) return;
      }
    }
  }
}

// Without `HasRanges` it runs only plain works, and is leaner for that.
template <class Works, int BlocksPerMultiprocessor, bool HasRanges, class Tracer = NoTracer>
__global__ void __launch_bounds__(kMaxBlockWarps* kWarpThreads, BlocksPerMultiprocessor)
    runWorks(const __grid_constant__ Arguments<Works> arguments) {
  const KernelContext& context = arguments.context;
  __shared__ GeneralSharedMemory shared;
  if (threadIdx.x < kMaxLanes) {
    CopyOpQueue& queue = shared.queues[threadIdx.x];
    queue.issued = queue.retired = queue.abandoned = 0;
    if (threadIdx.x == 0) shared.warpsLeft = blockDim.x / kWarpThreads;
  }
  __syncthreads();

  unsigned lanesLeft = arguments.lanes;
  int role = static_cast<int>(threadIdx.x / kWarpThreads);
  for (; role >= arguments.groupWarps; role -= arguments.groupWarps) lanesLeft &= lanesLeft - 1;
  const int lane = __ffs(static_cast<int>(lanesLeft)) - 1;
  const int movers = arguments.groupWarps - kHelperWarps;
  CopyOpQueue& queue = shared.queues[lane];
  if (role == 0) {
    Dispatcher<HasRanges, Tracer> dispatcher(context, arguments.start, queue, portsOf(shared, lane, arguments.lanes),
                                             movers, Tracer(context, lane, true));
    const int size = WorkCursor::kWorksPerWarp / __popc(arguments.lanes);
    dispatch(arguments.works, {shared.works + size * __popc(arguments.lanes ^ lanesLeft), size}, lane, dispatcher);
    dispatcher.stop();
    // The last dispatcher to end knows that all have read the count of calls.
    const bool isLast =
        threadInWarp() == 0 && inBlock(shared.warpsLeft).fetch_sub(arguments.groupWarps, cuda::memory_order_relaxed) ==
                                   static_cast<uint32_t>(arguments.groupWarps);
    if (!__any_sync(kWholeWarp, isLast)) return;
    if (arguments.admitsNextKernel) admitNextKernel();
    advanceCallCount(context);
  } else if (role == 1) {
    runPostWarp(queue, Tracer(context, lane, false));
  } else {
    runMover<HasRanges, BlocksPerMultiprocessor>(
        context, queue, lane, {static_cast<uint32_t>(role - kHelperWarps), static_cast<uint32_t>(movers)});
  }
}

// These are in a file of their own, so that they compile beside the plain ones.
Kernel<ManyWorks> rangeKernel(Density density);
Kernel<ManyWorks> tracedRangeKernel();

}  // namespace tutti
