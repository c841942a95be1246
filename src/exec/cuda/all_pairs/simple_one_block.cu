// The all-pairs Simple kernels for a GPU that has a multiprocessor for each block.
#include "exec/cuda/all_pairs/simple.cuh"

namespace tutti {

template Kernel<OneWork> simpleKernel<OneWork, 1>(ArithmeticKind);
template Kernel<ManyWorks> simpleKernel<ManyWorks, 1>(ArithmeticKind);

}  // namespace tutti
