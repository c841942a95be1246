// The kernel of a communicator that has one rank, whose every call is a copy. It waits for no peer, so its blocks need
// not be resident together, and there can be as many as fill the GPU.
#include "exec/cuda/all_pairs/sweep.cuh"
#include "exec/cuda/launch.cuh"

namespace tutti {
namespace {

constexpr int kCopyWarps = 8;
constexpr int kCopyRows = 2;
constexpr uint64_t kCopyBlockBytes = kCopyWarps * kCopyRows * kWarpBytes;

__device__ __forceinline__ bool mayCopy(const Arguments<OneWork>& arguments) {
  awaitEarlierKernels();
  if (threadIdx.x == 0) logStart(arguments.context, arguments.start);
  // Through the first-level cache, since every warp of the grid reads this one word.
  return __ldca(&arguments.context.state->abandoned) == 0;
}

// For whole, aligned packs. It has few registers, so that a multiprocessor can hold all the threads that it has room
// for.
__global__ void __launch_bounds__(kCopyWarps* kWarpThreads)
    copyPacks(const __grid_constant__ Arguments<OneWork> arguments) {
  if (!mayCopy(arguments)) return;
  const Work& work = arguments.works.work;
  const uint64_t first = uint64_t{blockIdx.x} * kCopyBlockBytes + threadIdx.x * sizeof(Pack);
  const auto placeOf = [&](int row) { return first + row * kCopyWarps * kWarpBytes; };
  Pack packs[kCopyRows] = {};
#pragma unroll
  for (int row = 0; row < kCopyRows; ++row) {
    if (placeOf(row) < work.totalBytes) packs[row] = AlignedAccess::load(work.input + placeOf(row), 0);
  }
#pragma unroll
  for (int row = 0; row < kCopyRows; ++row) {
    if (placeOf(row) < work.totalBytes) AlignedAccess::store(work.output + placeOf(row), 0, packs[row]);
  }
}

__global__ void __launch_bounds__(kCopyWarps* kWarpThreads)
    copyAnything(const __grid_constant__ Arguments<OneWork> arguments) {
  if (!mayCopy(arguments)) return;
  const Work& work = arguments.works.work;
  const Reduction reduction = withScalarLoaded(work.reduction);
  const DataPtr source{const_cast<std::byte*>(work.input), reduction.scalar};
  const DataPtr destination{work.output, 0};
  const CopyRoute route{&source, &destination, 1, 1, {0, reduction.scaling != Scaling::none ? 1 : 0}};
  const TileShare share{static_cast<int>(blockIdx.x * kCopyWarps + threadIdx.x / kWarpThreads),
                        static_cast<int>(gridDim.x * kCopyWarps)};
  sweep<AnyFold, kCopyRows>(route, reduction, work.totalBytes, share);
}

}  // namespace

std::vector<const void*> copyKernels() {
  return {reinterpret_cast<const void*>(copyPacks), reinterpret_cast<const void*>(copyAnything)};
}

cudaError_t launchCopyKernel(const Launch& launch) {
  const Work& work = launch.works[0];
  const bool isPacks = work.reduction.scaling == Scaling::none && isAligned(work.input, sizeof(Pack)) &&
                       isAligned(work.output, sizeof(Pack)) && work.totalBytes % sizeof(Pack) == 0;
  return launchWorks<OneWork>(isPacks ? copyPacks : copyAnything, launch, {.warps = kCopyWarps},
                              divideUp(work.totalBytes, kCopyBlockBytes));
}

}  // namespace tutti
