// The kernel of a communicator that has one rank, whose every call is a copy. It waits for no peer, so its blocks need not
// be resident together, and there can be as many as fill the GPU.
#include "exec/cuda/all_pairs/sweep.cuh"
#include "exec/cuda/launch.cuh"

namespace tutti {
namespace {

constexpr int kCopyWarps = 8;
constexpr int kCopyRows = 4;
constexpr uint64_t kMostCopyBlocks = 1 << 20;

template <class Arithmetic>
__global__ void __launch_bounds__(kCopyWarps* kWarpThreads) runCopy(const __grid_constant__ Arguments<OneWork> arguments) {
  const Work& work = arguments.works.work;
  awaitEarlierKernels();
  if (threadIdx.x == 0) logStart(arguments.context, arguments.start);
  // Through the first-level cache, since every warp of the grid reads this one word.
  if (__ldca(&arguments.context.state->abandoned) != 0) return;
  const Reduction reduction = withScalarLoaded(work.reduction);
  const DataPtr source{const_cast<std::byte*>(work.input), reduction.scalar};
  const DataPtr destination{work.output, 0};
  const CopyRoute route{&source, &destination, 1, 1, {0, Arithmetic::kAdds ? 1 : 0}};
  const TileShare share{static_cast<int>(blockIdx.x * kCopyWarps + threadIdx.x / kWarpThreads),
                        static_cast<int>(gridDim.x * kCopyWarps)};
  sweep<Arithmetic, kCopyRows>(route, reduction, work.totalBytes, share);
}

}  // namespace

std::vector<const void*> copyKernels() {
  return {reinterpret_cast<const void*>(runCopy<Copy>), reinterpret_cast<const void*>(runCopy<AnyFold>)};
}

cudaError_t launchCopyKernel(const Launch& launch) {
  const Work& work = launch.works[0];
  const uint64_t blocks = divideUp(work.totalBytes, kCopyWarps * kCopyRows * rowBytes(Protocol::simple));
  return launchWorks<OneWork>(work.reduction.scaling == Scaling::none ? runCopy<Copy> : runCopy<AnyFold>, launch,
                              {.warps = kCopyWarps}, std::min(blocks, kMostCopyBlocks));
}

}  // namespace tutti
