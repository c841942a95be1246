// The instances of the general kernel for plain works, and the choice among all of its instances.
#include <bit>

#include "exec/cuda/general/kernel.cuh"

namespace tutti {
namespace {

__global__ void readClock(volatile uint64_t* reading) { *reading = nanoseconds(); }

__global__ void countCalls(const __grid_constant__ Arguments<OneWork> arguments) {
  awaitEarlierKernels();
  if (threadIdx.x == 0) logStart(arguments.context, arguments.start);
  advanceCallCount(arguments.context);
}

// One traced instance serves every number of works and every density, which keeps the build short.
constexpr Kernel<ManyWorks> kTracedKernel = runWorks<ManyWorks, kMaxBlockWarps, false, LaneTracer>;

template <class Works>
Kernel<Works> plainKernel(bool hasFewRegisters) {
  return hasFewRegisters ? runWorks<Works, kMaxBlockWarps, false> : runWorks<Works, kHalfBlockWarps, false>;
}

}  // namespace

std::vector<const void*> generalKernels() {
  std::vector<const void*> kernels;
  const auto add = [&](auto... each) { (kernels.push_back(reinterpret_cast<const void*>(each)), ...); };
  for (const bool hasFewRegisters : {false, true})
    add(plainKernel<OneWork>(hasFewRegisters), plainKernel<ManyWorks>(hasFewRegisters), rangeKernel(hasFewRegisters));
  add(kTracedKernel, tracedRangeKernel(), countCalls, readClock);
  return kernels;
}

size_t sharedBytesOfGeneral() { return sizeof(GeneralSharedMemory); }

cudaError_t launchGeneralKernel(const Launch& launch) {
  // Lanes with nothing to do, such as the one that leads down to a tree's root, leave their warps to the others.
  unsigned busyLanes = 0;
  for (const Work& work : launch.works) busyLanes |= work.busyLanes;
  busyLanes = std::max(busyLanes, 1U);
  const int lanes = std::popcount(busyLanes);
  const bool isAlone = launch.density == Density::onePerMultiprocessor;
  const int warps = isAlone ? launch.blockWarps : std::min(launch.blockWarps, kHalfBlockWarps);
  const int groupWarps = kHelperWarps + moversPerGroup(warps, lanes);
  const BlockShape block{.warps = lanes * groupWarps, .groupWarps = groupWarps, .lanes = static_cast<int>(busyLanes)};
  const bool hasFewRegisters = !isAlone || block.warps > kHalfBlockWarps;
  const bool isTraced = launch.context.trace != nullptr;
  if (!launch.works[0].isPlain)
    return launchWorks(isTraced ? tracedRangeKernel() : rangeKernel(hasFewRegisters), launch, block);
  if (isTraced) return launchWorks(kTracedKernel, launch, block);
  return launch.index == nullptr ? launchWorks(plainKernel<OneWork>(hasFewRegisters), launch, block)
                                 : launchWorks(plainKernel<ManyWorks>(hasFewRegisters), launch, block);
}

cudaError_t launchCountingKernel(const Launch& launch) { return launchWorks<OneWork>(countCalls, launch, {.warps = 1}); }

cudaError_t launchClockReader(uint64_t* reading, cudaStream_t stream) {
  void* pointers[] = {&reading};
  return cudaLaunchKernel(readClock, 1, 1, pointers, 0, stream);
}

}  // namespace tutti
