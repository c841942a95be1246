// The instances of the general kernel for plain works, and the choice among all of its instances.
#include "exec/cuda/general/kernel.cuh"

namespace tutti {
namespace {

__global__ void readClock(volatile uint64_t* reading) { *reading = nanoseconds(); }

__global__ void countCalls(const __grid_constant__ Arguments<1> arguments) {
  awaitEarlierKernels();
  if (threadIdx.x == 0) logStart(arguments.context, arguments.start);
  advanceCallCount(arguments.context);
}

// One traced instance serves every number of works and every density, which keeps the build short.
constexpr Kernel<kMaxWorksPerLaunch> kTracedKernel = runWorks<kMaxWorksPerLaunch, 2, false, LaneTracer>;

template <size_t Capacity>
Kernel<Capacity> plainKernel(Density density) {
  return density == Density::onePerMultiprocessor ? runWorks<Capacity, 1, false> : runWorks<Capacity, 2, false>;
}

}  // namespace

std::vector<const void*> generalKernels() {
  std::vector<const void*> kernels;
  const auto add = [&](auto... each) { (kernels.push_back(reinterpret_cast<const void*>(each)), ...); };
  for (const Density density : {Density::onePerMultiprocessor, Density::twoPerMultiprocessor})
    add(plainKernel<1>(density), plainKernel<kMaxWorksPerLaunch>(density), rangeKernel(density));
  add(kTracedKernel, tracedRangeKernel(), countCalls, readClock);
  return kernels;
}

size_t sharedBytesOfGeneral() { return sizeof(GeneralSharedMemory); }

cudaError_t launchGeneralKernel(const Launch& launch) {
  // Lanes with nothing to do, such as the one that leads down to a tree's root, leave their warps to the others.
  int lanes = 1;
  for (const Work& work : launch.works) lanes = std::max<int>(lanes, work.busyLanes);
  const int groupWarps = kHelperWarps + moversPerGroup(launch.blockWarps, lanes);
  const BlockShape block{lanes * groupWarps, groupWarps, 0};
  const bool isTraced = launch.context.trace != nullptr;
  if (!launch.works[0].isPlain)
    return launchWorks(isTraced ? tracedRangeKernel() : rangeKernel(launch.density), launch, block);
  if (isTraced) return launchWorks(kTracedKernel, launch, block);
  return launch.works.size() == 1 ? launchWorks(plainKernel<1>(launch.density), launch, block)
                                  : launchWorks(plainKernel<kMaxWorksPerLaunch>(launch.density), launch, block);
}

cudaError_t launchCountingKernel(const Launch& launch) { return launchWorks<1>(countCalls, launch, {.warps = 1}); }

cudaError_t launchClockReader(uint64_t* reading, cudaStream_t stream) {
  void* pointers[] = {&reading};
  return cudaLaunchKernel(readClock, 1, 1, pointers, 0, stream);
}

}  // namespace tutti
