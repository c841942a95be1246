// Kernels that write and check a pattern in GPU memory. Copying gigabytes to the host would take longer than the sweep.
#pragma once

#include <cuda_runtime.h>

#include "perf/pattern.h"

namespace tutti::perf {

// Loads the kernels on the current device. Otherwise CUDA would load them lazily at their first launch, which can
// synchronise the whole GPU.
cudaError_t loadPatternKernels();

cudaError_t launchFill(void* array, const PatternRange& range, cudaStream_t stream);

// Adds the number of wrong elements to `*wrong`, which is in device memory.
cudaError_t launchCountWrong(const void* array, const PatternRange& expected, unsigned long long* wrong,
                             cudaStream_t stream);

}  // namespace tutti::perf
