// The all-pairs LL kernels.
#include "exec/cuda/all_pairs/ll.cuh"

namespace tutti {
namespace {

// By ArithmeticKind. One instance serves `anything`, whatever the shots and the density.
template <class Works, int Batch, Shots Known, int Blocks, Path ThePath = Path::fast>
constexpr Kernel<Works> kLlKernels[] = {runAllPairsLl<Works, Copy, ThePath, Batch, Known, Blocks>,
                                        runAllPairsLl<Works, FloatSum, ThePath, Batch, Known, Blocks>,
                                        runAllPairsLl<Works, BfloatSum, ThePath, Batch, Known, Blocks>,
                                        runAllPairsLl<Works, HalfSum, ThePath, Batch, Known, Blocks>,
                                        runAllPairsLl<Works, AnySum, Path::general, 2, Shots::none, 2>};

template <int Batch, int Blocks>
Kernel<OneWork> shortKernel(ArithmeticKind kind, Shots shots) {
  return (shots == Shots::one ? kLlKernels<OneWork, Batch, Shots::one, Blocks>
                              : kLlKernels<OneWork, Batch, Shots::two, Blocks>)[kind];
}

}  // namespace

template <class Works>
Kernel<Works> llKernel(ArithmeticKind kind, Density density) {
  const bool isAlone = density == Density::onePerMultiprocessor;
  return (isAlone ? kLlKernels<Works, 4, Shots::none, 1> : kLlKernels<Works, 4, Shots::none, 2>)[kind];
}
template Kernel<OneWork> llKernel(ArithmeticKind, Density);
template Kernel<ManyWorks> llKernel(ArithmeticKind, Density);

Kernel<ManyWorks> raggedLlKernel(ArithmeticKind kind) {
  return kLlKernels<ManyWorks, 4, Shots::none, 1, Path::general>[kind];
}

Kernel<OneWork> shortLlKernel(ArithmeticKind kind, Shots shots, bool isWide) {
  return isWide ? shortKernel<4, 1>(kind, shots) : shortKernel<2, 2>(kind, shots);
}

}  // namespace tutti
