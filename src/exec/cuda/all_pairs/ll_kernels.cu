// The all-pairs LL kernels.
#include "exec/cuda/all_pairs/ll.cuh"

namespace tutti {
namespace {

template <size_t Capacity, int Batch, Shots Known>
constexpr Kernel<Capacity> kLlKernels[] = {runAllPairsLl<Capacity, Copy, Path::fast, Batch, Known>,
                                           runAllPairsLl<Capacity, FloatSum, Path::fast, Batch, Known>,
                                           runAllPairsLl<Capacity, BfloatSum, Path::fast, Batch, Known>,
                                           runAllPairsLl<Capacity, HalfSum, Path::fast, Batch, Known>,
                                           runAllPairsLl<Capacity, AnySum, Path::general, 2>};

}  // namespace

Kernel<kMaxWorksPerLaunch> llKernel(ArithmeticKind kind) {
  return kLlKernels<kMaxWorksPerLaunch, 4, Shots::none>[kind];
}

Kernel<1> shortLlKernel(ArithmeticKind kind, Shots shots, bool hasManyPeers) {
  if (hasManyPeers) return (shots == Shots::one ? kLlKernels<1, 4, Shots::one> : kLlKernels<1, 4, Shots::two>)[kind];
  return (shots == Shots::one ? kLlKernels<1, 2, Shots::one> : kLlKernels<1, 2, Shots::two>)[kind];
}

}  // namespace tutti
