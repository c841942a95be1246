#include "exec/cuda/kernel.h"

#include "exec/cuda/dispatcher.cuh"
#include "exec/cuda/launch.cuh"
#include "exec/cuda/mover.cuh"
#include "exec/cuda/post_warp.cuh"
#include "exec/cuda/tracer.cuh"

namespace tutti {
namespace {

// Works follow each other through a lane with no barrier between them. That is safe as long as the schedules that
// share a link and a number of lanes give that link to the same lane.
template <size_t Capacity, class Tracer>
__device__ __forceinline__ void runDispatcher(const Arguments<Capacity>& arguments, int lane,
                                              Dispatcher<Tracer> dispatcher) {
  for (int index = 0; index < arguments.size(); ++index) {
    const Work& work = arguments.works[index];
    const unsigned channel = blockIdx.x - work.firstChannel;
    if (channel < work.channels && !dispatcher.run(work, channel, lane)) break;
  }
  dispatcher.stop();
}

template <size_t Capacity, int BlocksPerMultiprocessor, class Tracer = NoTracer>
__global__ void __launch_bounds__(kMaxBlockWarps* kWarpThreads, BlocksPerMultiprocessor)
    runWorks(const __grid_constant__ Arguments<Capacity> arguments) {
  __shared__ CopyOpQueue queues[kMaxLanes];
  __shared__ Port ports[kMaxLanes][kMaxPorts];
  if (threadIdx.x < kMaxLanes) {
    CopyOpQueue& queue = queues[threadIdx.x];
    queue.issued = queue.retired = queue.abandoned = 0;
  }
  __syncthreads();

  int lane = 0;
  int role = static_cast<int>(threadIdx.x / kWarpThreads);
  for (; role >= arguments.groupWarps; role -= arguments.groupWarps) ++lane;
  const int movers = arguments.groupWarps - kHelperWarps;
  if (role == 0) {
    // The other warps touch no memory but by its orders.
    awaitEarlierKernels();
    runDispatcher(arguments, lane,
                  Dispatcher<Tracer>(arguments.context, queues[lane], ports[lane], movers,
                                     Tracer(arguments.context, lane, true)));
  } else if (role == 1) {
    runPostWarp(queues[lane], Tracer(arguments.context, lane, false));
  } else {
    runMover(arguments.context, queues[lane],
             {static_cast<uint32_t>(role - kHelperWarps), static_cast<uint32_t>(movers)});
  }
}

__global__ void readClock(volatile uint64_t* reading) { *reading = nanoseconds(); }

// One traced kernel serves every case, which keeps the build short.
constexpr Kernel<kMaxWorksPerLaunch> kTracedKernel = runWorks<kMaxWorksPerLaunch, 2, LaneTracer>;

template <size_t Capacity>
cudaError_t launchLanes(const Launch& launch) {
  // Lanes with nothing to do, such as the one that leads down to a tree's root, leave their warps to the others.
  int lanes = 1;
  for (const Work& work : launch.works) lanes = std::max<int>(lanes, work.busyLanes);
  const int groupWarps = kHelperWarps + moversPerGroup(launch.blockWarps, lanes);
  const BlockShape block{lanes * groupWarps, groupWarps, 0};
  if (launch.context.trace != nullptr) return launchWorks(kTracedKernel, launch, block);
  return launchWorks<Capacity>(
      launch.density == Density::onePerMultiprocessor ? runWorks<Capacity, 1> : runWorks<Capacity, 2>, launch, block);
}

}  // namespace

std::vector<const void*> generalKernels() {
  const auto erased = [](auto kernel) { return reinterpret_cast<const void*>(kernel); };
  return {erased(runWorks<1, 1>),
          erased(runWorks<1, 2>),
          erased(runWorks<kMaxWorksPerLaunch, 1>),
          erased(runWorks<kMaxWorksPerLaunch, 2>),
          erased(kTracedKernel),
          erased(readClock)};
}

size_t sharedBytesOfGeneral() { return kMaxLanes * (sizeof(CopyOpQueue) + kMaxPorts * sizeof(Port)); }

cudaError_t launchKernel(const Launch& launch) {
  return launch.works.size() == 1 ? launchLanes<1>(launch) : launchLanes<kMaxWorksPerLaunch>(launch);
}

cudaError_t launchClockReader(uint64_t* reading, cudaStream_t stream) {
  void* pointers[] = {&reading};
  return cudaLaunchKernel(readClock, 1, 1, pointers, 0, stream);
}

}  // namespace tutti
