// The all-pairs Simple kernels for a GPU that has a multiprocessor for each block.
#include "exec/cuda/all_pairs/simple.cuh"

namespace tutti {

Kernel<1> simpleKernelForOneBlock(ArithmeticKind kind) { return simpleKernel<1>(kind); }

}  // namespace tutti
