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
constexpr Kernel<ManyWorks> kTracedKernel = runWorks<ManyWorks, 2, false, LaneTracer>;

template <class Works>
Kernel<Works> plainKernel(Density density) {
  return density == Density::onePerMultiprocessor ? runWorks<Works, 1, false> : runWorks<Works, 2, false>;
}

// Under Simple a block waits for nobody once its dispatchers have ended. Under LL and LL128 its movers still wait for
// the peers, which the dispatchers have heard from, but those may be waiting for others that have yet to start.
bool mayAdmitNextKernel(const Launch& launch) {
  const auto isSimple = [](const Work& work) { return work.protocol == Protocol::simple; };
  return launch.context.ranks == 2 || std::all_of(launch.works.begin(), launch.works.end(), isSimple);
}

}  // namespace

std::vector<const void*> generalKernels() {
  std::vector<const void*> kernels;
  const auto add = [&](auto... each) { (kernels.push_back(reinterpret_cast<const void*>(each)), ...); };
  for (const Density density : {Density::onePerMultiprocessor, Density::twoPerMultiprocessor})
    add(plainKernel<OneWork>(density), plainKernel<ManyWorks>(density), rangeKernel(density));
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
  const int groupWarps = kHelperWarps + moversPerGroup(launch.blockWarps, lanes);
  const BlockShape block{.warps = lanes * groupWarps,
                         .groupWarps = static_cast<uint8_t>(groupWarps),
                         .lanes = static_cast<uint8_t>(busyLanes),
                         .admitsNextKernel = mayAdmitNextKernel(launch)};
  const bool isTraced = launch.context.trace != nullptr;
  if (!launch.works[0].isPlain)
    return launchWorks(isTraced ? tracedRangeKernel() : rangeKernel(launch.density), launch, block);
  if (isTraced) return launchWorks(kTracedKernel, launch, block);
  return launch.isOneWork() ? launchWorks(plainKernel<OneWork>(launch.density), launch, block)
                            : launchWorks(plainKernel<ManyWorks>(launch.density), launch, block);
}

cudaError_t launchCountingKernel(const Launch& launch) {
  return launchWorks<OneWork>(countCalls, launch, {.warps = 1});
}

cudaError_t launchClockReader(uint64_t* reading, cudaStream_t stream) {
  void* pointers[] = {&reading};
  return cudaLaunchKernel(readClock, 1, 1, pointers, 0, stream);
}

}  // namespace tutti
