#include "dma.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>

#if TUTTI_WITH_CUDA
#include <cuda_runtime.h>
#endif

namespace verbs_double {

#if TUTTI_WITH_CUDA
namespace {

constexpr size_t kBounceBytes = 1 << 20;

// Kernels spin while they wait for these copies. So a copy has a stream of its own and pinned memory at its other end,
// which leaves it to the copy engine: it needs no kernel, and waits for no other stream.
struct CopyEngine {
  std::once_flag made;
  cudaStream_t stream = nullptr;
  void* bounce = nullptr;
};

std::array<CopyEngine, 64> engines;

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "The double of libibverbs failed in CUDA: %s\n", cudaGetErrorString(status));
  std::abort();
}

// Selects a GPU, and allows calls that are forbidden while some thread captures a graph.
class GpuScope {
 public:
  explicit GpuScope(int gpu) {
    check(cudaGetDevice(&previous_));
    check(cudaSetDevice(gpu));
    check(cudaThreadExchangeStreamCaptureMode(&mode_));
  }
  ~GpuScope() {
    check(cudaThreadExchangeStreamCaptureMode(&mode_));
    check(cudaSetDevice(previous_));
  }

 private:
  int previous_ = 0;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

void copyWithGpu(std::byte* to, const std::byte* from, size_t bytes, int gpu, bool toGpu) {
  const GpuScope scope(gpu);
  const CopyEngine& engine = engines.at(gpu);
  for (size_t done = 0; done < bytes; done += kBounceBytes) {
    const size_t part = std::min(kBounceBytes, bytes - done);
    if (toGpu) {
      std::memcpy(engine.bounce, from + done, part);
      check(cudaMemcpyAsync(to + done, engine.bounce, part, cudaMemcpyHostToDevice, engine.stream));
    } else {
      check(cudaMemcpyAsync(engine.bounce, from + done, part, cudaMemcpyDeviceToHost, engine.stream));
    }
    check(cudaStreamSynchronize(engine.stream));
    if (!toGpu) std::memcpy(to + done, engine.bounce, part);
  }
}

}  // namespace
#endif

int locate([[maybe_unused]] const void* address) {
#if TUTTI_WITH_CUDA
  cudaPointerAttributes found{};
  if (cudaPointerGetAttributes(&found, address) == cudaSuccess && found.type == cudaMemoryTypeDevice) {
    CopyEngine& engine = engines.at(found.device);
    std::call_once(engine.made, [&] {
      const GpuScope scope(found.device);
      int highest = 0;
      check(cudaDeviceGetStreamPriorityRange(nullptr, &highest));
      check(cudaStreamCreateWithPriority(&engine.stream, cudaStreamNonBlocking, highest));
      check(cudaMallocHost(&engine.bounce, kBounceBytes));
    });
    return found.device;
  }
#endif
  return kHost;
}

void copy(std::byte* to, const std::byte* from, size_t bytes, [[maybe_unused]] int gpu, [[maybe_unused]] bool toGpu) {
#if TUTTI_WITH_CUDA
  if (gpu != kHost) return copyWithGpu(to, from, bytes, gpu, toGpu);
#endif
  std::copy_n(from, bytes, to);
}

}  // namespace verbs_double
