// The all-pairs Simple kernels for a GPU on which two blocks must share a multiprocessor.
#include "exec/cuda/all_pairs/simple.cuh"

namespace tutti {

template Kernel<OneWork> simpleKernel<OneWork, 2>(ArithmeticKind);
template Kernel<ManyWorks> simpleKernel<ManyWorks, 2>(ArithmeticKind);

}  // namespace tutti
