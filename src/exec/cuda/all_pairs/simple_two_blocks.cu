// The all-pairs Simple kernels for a GPU that has two blocks on a multiprocessor.
#include "exec/cuda/all_pairs/simple.cuh"

namespace tutti {

Kernel<1> simpleKernelForTwoBlocks(ArithmeticKind kind) { return simpleKernel<2>(kind); }

}  // namespace tutti
