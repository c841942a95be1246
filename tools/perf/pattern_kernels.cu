#include <algorithm>

#include "perf/pattern_kernels.h"

namespace tutti::perf {
namespace {

constexpr unsigned kThreads = 256;
constexpr size_t kMaxBlocks = 4096;

__device__ size_t firstIndex() { return size_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ size_t gridSize() { return size_t{gridDim.x} * blockDim.x; }

__global__ void fill(void* array, PatternRange range) {
  for (size_t i = firstIndex(); i < range.count; i += gridSize()) range.write(array, i);
}

__global__ void countWrong(const void* array, PatternRange expected, unsigned long long* wrong) {
  unsigned long long mine = 0;
  for (size_t i = firstIndex(); i < expected.count; i += gridSize()) mine += expected.isWrong(array, i) ? 1 : 0;
  if (mine != 0) atomicAdd(wrong, mine);
}

// cudaLaunchKernel returns the status of this launch alone. After <<<>>>, cudaGetLastError could also return that of an
// earlier cudaStreamQuery.
template <class... Args>
cudaError_t launch(void (*kernel)(Args...), size_t count, cudaStream_t stream, Args... args) {
  const auto blocks = static_cast<unsigned>(std::min(count / kThreads + 1, kMaxBlocks));
  void* pointers[] = {&args...};
  return cudaLaunchKernel(kernel, dim3(blocks), dim3(kThreads), pointers, 0, stream);
}

}  // namespace

cudaError_t loadPatternKernels() {
  cudaFuncAttributes attributes;
  const cudaError_t error = cudaFuncGetAttributes(&attributes, fill);
  return error != cudaSuccess ? error : cudaFuncGetAttributes(&attributes, countWrong);
}

cudaError_t launchFill(void* array, const PatternRange& range, cudaStream_t stream) {
  return launch(fill, range.count, stream, array, range);
}

cudaError_t launchCountWrong(const void* array, const PatternRange& expected, unsigned long long* wrong,
                             cudaStream_t stream) {
  return launch(countWrong, expected.count, stream, array, expected, wrong);
}

}  // namespace tutti::perf
