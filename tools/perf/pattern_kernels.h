// Kernels that write and check a pattern where it lies, since copying gigabytes to the host would dwarf the sweep.
#pragma once

#include <cuda_runtime.h>

#include "perf/pattern.h"

namespace tutti::perf {

// CUDA loads a kernel at its first launch, which can wait for the whole GPU. This loads them on the current device.
cudaError_t loadPatternKernels();

cudaError_t launchFill(void* array, const PatternRange& range, cudaStream_t stream);

// Adds to `*wrong`, which is in device memory.
cudaError_t launchCountWrong(const void* array, const PatternRange& expected, unsigned long long* wrong,
                             cudaStream_t stream);

}  // namespace tutti::perf
