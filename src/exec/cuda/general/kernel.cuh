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
  Work works[kMaxLanes];  // The one that each dispatcher has, if the launch has many.
  uint32_t warpsLeft;     // Of the warp groups whose dispatchers still run.
};

__device__ __forceinline__ Port* portsOf(GeneralSharedMemory& shared, int lane, unsigned busyLanes) {
  const int lanes = kWarpThreads - __clz(static_cast<int>(busyLanes));
  return shared.ports + lane * portsPerLane(lanes);
}

template <class TheDispatcher>
__device__ __forceinline__ void dispatch(const OneWork& one, Work& /*room*/, int lane, TheDispatcher& dispatcher) {
  dispatcher.run(one.work, blockIdx.x, lane);
}

// Works follow each other through a warp group with no barrier between them. That is safe as long as the schedules that
// share a link and a number of lanes give that link to the same lane, and a launch gives it to one block.
template <class TheDispatcher>
__device__ __forceinline__ void dispatch(const ManyWorks& many, Work& work, int lane, TheDispatcher& dispatcher) {
  for (WorkCursor cursor(many, threadInWarp()); !cursor.done(); __syncwarp()) {
    cursor.take(work);
    __syncwarp();
    if ((work.busyLanes >> lane & 1) == 0) continue;
#pragma unroll 1
    for (int channel = static_cast<int>(blockIdx.x) - work.firstBlock; channel < work.channels; channel += work.blocks) {
      if (!dispatcher.run(work, channel, lane)) return;
    }
  }
}

// Whether the block is past waiting for blocks that may not have started, once its dispatchers have ended. Under LL
// and LL128 the movers still wait for the peers, which the dispatchers have heard from, but those may wait for others.
__device__ __forceinline__ bool mayAdmitNextKernel(const OneWork& one, int ranks) {
  return one.work.protocol == Protocol::simple || ranks == 2;
}
__device__ __forceinline__ bool mayAdmitNextKernel(const ManyWorks& /*many*/, int /*ranks*/) { return false; }

// Without `HasRanges` it runs only plain works, and is leaner for that. An instance for kMaxBlockWarps has few enough
// registers that two blocks of half that size fit on a multiprocessor.
template <class Works, int MostWarps, bool HasRanges, class Tracer = NoTracer>
__global__ void __launch_bounds__(MostWarps* kWarpThreads, 1)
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
    dispatch(arguments.works, shared.works[lane], lane, dispatcher);
    dispatcher.stop();
    // The last dispatcher to end knows that all have read the count of calls.
    const bool isLast =
        threadInWarp() == 0 && inBlock(shared.warpsLeft).fetch_sub(arguments.groupWarps, cuda::memory_order_relaxed) ==
                                   static_cast<uint32_t>(arguments.groupWarps);
    if (!__any_sync(kWholeWarp, isLast)) return;
    if (!(context.knobs & 8) && mayAdmitNextKernel(arguments.works, context.ranks)) admitNextKernel();
    advanceCallCount(context);
  } else if (role == 1) {
    runPostWarp(queue, Tracer(context, lane, false));
  } else {
    runMover<HasRanges, kMaxBlockWarps / MostWarps>(
        context, queue, lane, {static_cast<uint32_t>(role - kHelperWarps), static_cast<uint32_t>(movers)});
  }
}

// These are in a file of their own, so that they compile beside the plain ones.
Kernel<ManyWorks> rangeKernel(bool hasFewRegisters);
Kernel<ManyWorks> tracedRangeKernel();

}  // namespace tutti
