// The general kernel, which interprets any schedule. kernel.h describes its warps.
#pragma once

#include "exec/cuda/general/dispatcher.cuh"
#include "exec/cuda/general/mover.cuh"
#include "exec/cuda/general/post_warp.cuh"
#include "exec/cuda/launch.cuh"
#include "exec/cuda/tracer.cuh"

namespace tutti {

struct GeneralSharedMemory {
  CopyOpQueue queues[kMaxLanes];
  Port ports[kMaxBlockPorts];
  uint32_t warpsLeft;  // Of the warp groups whose dispatchers still run.
};

// Works follow each other through a warp group with no barrier between them. That is safe as long as the schedules that
// share a link and a number of lanes give that link to the same lane.
template <size_t Capacity, class TheDispatcher>
__device__ __forceinline__ void runDispatcher(const Arguments<Capacity>& arguments, int lane,
                                              TheDispatcher dispatcher) {
  for (int index = 0; index < arguments.size(); ++index) {
    const Work& work = arguments.works[index];
    const unsigned channel = blockIdx.x - work.firstChannel;
    if (channel < work.channels && !dispatcher.run(work, channel, lane)) break;
  }
  dispatcher.stop();
}

// Without `HasRanges` it runs only plain works, and is leaner for that.
template <size_t Capacity, int BlocksPerMultiprocessor, bool HasRanges, class Tracer = NoTracer>
__global__ void __launch_bounds__(kMaxBlockWarps* kWarpThreads, BlocksPerMultiprocessor)
    runWorks(const __grid_constant__ Arguments<Capacity> arguments) {
  __shared__ GeneralSharedMemory shared;
  if (threadIdx.x < kMaxLanes) {
    CopyOpQueue& queue = shared.queues[threadIdx.x];
    queue.issued = queue.retired = queue.abandoned = 0;
    if (threadIdx.x == 0) shared.warpsLeft = blockDim.x / kWarpThreads;
  }
  __syncthreads();

  int lane = 0;
  int role = static_cast<int>(threadIdx.x / kWarpThreads);
  for (; role >= arguments.groupWarps; role -= arguments.groupWarps) ++lane;
  const int movers = arguments.groupWarps - kHelperWarps;
  CopyOpQueue& queue = shared.queues[lane];
  if (role == 0) {
    // The other warps touch global memory only when the dispatcher tells them to, so they need not wait themselves.
    awaitEarlierKernels();
    if (threadIdx.x == 0) logStart(arguments.context, arguments.start);
    Port* const ports = shared.ports + lane * portsPerLane(arguments.works[0].lanes);
    runDispatcher(
        arguments, lane,
        Dispatcher<HasRanges, Tracer>(arguments.context, queue, ports, movers, Tracer(arguments.context, lane, true)));
    // The last dispatcher to end knows that all have read the count of calls.
    const bool isLast =
        threadInWarp() == 0 && inBlock(shared.warpsLeft).fetch_sub(arguments.groupWarps, cuda::memory_order_relaxed) ==
                                   static_cast<uint32_t>(arguments.groupWarps);
    if (__any_sync(kWholeWarp, isLast)) advanceCallCount(arguments.context);
  } else if (role == 1) {
    runPostWarp(queue, Tracer(arguments.context, lane, false));
  } else {
    runMover<HasRanges>(arguments.context, queue, lane,
                        {static_cast<uint32_t>(role - kHelperWarps), static_cast<uint32_t>(movers)});
  }
}

// These are in a file of their own, so that they compile beside the plain ones.
Kernel<kMaxWorksPerLaunch> rangeKernel(Density density);
Kernel<kMaxWorksPerLaunch> tracedRangeKernel();

}  // namespace tutti
