// The all-pairs LL kernels.
#include "exec/cuda/all_pairs/ll.cuh"

namespace tutti {
namespace {

template <class Works, int Batch, Shots Known>
constexpr Kernel<Works> kLlKernels[] = {runAllPairsLl<Works, Copy, Path::fast, Batch, Known>,
                                        runAllPairsLl<Works, FloatSum, Path::fast, Batch, Known>,
                                        runAllPairsLl<Works, BfloatSum, Path::fast, Batch, Known>,
                                        runAllPairsLl<Works, HalfSum, Path::fast, Batch, Known>,
                                        runAllPairsLl<Works, AnySum, Path::general, 2>};

template <int Batch>
Kernel<OneWork> shortKernel(ArithmeticKind kind, Shots shots) {
  return (shots == Shots::one ? kLlKernels<OneWork, Batch, Shots::one> : kLlKernels<OneWork, Batch, Shots::two>)[kind];
}

}  // namespace

template <class Works>
Kernel<Works> llKernel(ArithmeticKind kind) {
  return kLlKernels<Works, 4, Shots::none>[kind];
}
template Kernel<OneWork> llKernel(ArithmeticKind);
template Kernel<ManyWorks> llKernel(ArithmeticKind);

Kernel<OneWork> shortLlKernel(ArithmeticKind kind, Shots shots, bool hasManyPeers) {
  return hasManyPeers ? shortKernel<4>(kind, shots) : shortKernel<2>(kind, shots);
}

}  // namespace tutti
