#include "exec/cuda/loading.h"

#include <utility>

#include "device/cuda.h"
#include "exec/cuda/kernel.h"

namespace tutti {
namespace {

cudaFuncAttributes attributesOf(const void* kernel) {
  cudaFuncAttributes attributes{};
  checkCuda(cudaFuncGetAttributes(&attributes, kernel),
            "load the kernels (was Tutti built for this GPU? See CMAKE_CUDA_ARCHITECTURES)");
  return attributes;
}

// How all the kernels would like a multiprocessor's memory divided between shared memory and L1: with room for two
// blocks of the largest. It is only a hint, so launchAllPairsKernel() does more on a crowded GPU.
int commonCarveoutPercent(int ordinal) {
  int total = 0;
  int reserved = 0;
  checkCuda(cudaDeviceGetAttribute(&total, cudaDevAttrMaxSharedMemoryPerMultiprocessor, ordinal), "ask about the GPU");
  checkCuda(cudaDeviceGetAttribute(&reserved, cudaDevAttrReservedSharedMemoryPerBlock, ordinal), "ask about the GPU");
  size_t largest = 0;
  for (const void* kernel : generalKernels()) largest = std::max(largest, attributesOf(kernel).sharedSizeBytes);
  return static_cast<int>(std::min<size_t>(divideUp(2 * (largest + reserved) * 100, total), 100));
}

}  // namespace

int loadKernels(int ordinal, int ranks) {
  const int carveout = commonCarveoutPercent(ordinal);
  const auto set = [](const void* kernel, cudaFuncAttribute attribute, size_t value) {
    checkCuda(cudaFuncSetAttribute(kernel, attribute, static_cast<int>(value)), "give the kernels shared memory");
  };
  for (const void* kernel : generalKernels()) set(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, carveout);
  for (const void* kernel : copyKernels()) attributesOf(kernel);
  for (const void* kernel : allPairsKernels()) {
    const int allowed = attributesOf(kernel).maxDynamicSharedSizeBytes;
    set(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, carveout);
    if (ranks <= kMaxAllPairsRanksOnGpus && std::cmp_greater(sharedBytesOfAllPairs(ranks), allowed))
      set(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sharedBytesOfAllPairs(kMaxAllPairsRanksOnGpus));
  }
  return attributesOf(generalKernels()[0]).ptxVersion;
}

}  // namespace tutti
