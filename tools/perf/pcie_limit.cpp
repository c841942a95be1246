// Prints the GB/s that the first GPU's PCIe link carries in each direction while both are busy, as CUDA's copy engines
// find it. The benchmark sets Tutti's speed through host memory against this.
#include <cuda_runtime.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "device/cuda.h"

namespace {

using namespace tutti;

constexpr size_t kBytes = size_t{64} << 20;
constexpr int kCopiesInSample = 8;
constexpr int kSamples = 5;

using Buffer = std::unique_ptr<void, cudaError_t (*)(void*)>;

// One direction: a buffer at each end, and a stream.
struct Direction {
  Direction() {
    void* memory = nullptr;
    checkCuda(cudaMalloc(&memory, kBytes), "allocate GPU memory");
    onGpu.reset(memory);
    checkCuda(cudaMallocHost(&memory, kBytes), "allocate pinned memory");
    onHost.reset(memory);
  }

  void copy(const Buffer& to, const Buffer& from) const {
    checkCuda(cudaMemcpyAsync(to.get(), from.get(), kBytes, cudaMemcpyDefault, stream.get()), "copy over PCIe");
  }

  Buffer onGpu{nullptr, cudaFree};
  Buffer onHost{nullptr, cudaFreeHost};
  CudaStream stream = makeStream();
};

double measure() {
  const Direction up;
  const Direction down;
  double fastest = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    const auto start = std::chrono::steady_clock::now();
    for (int copy = 0; copy < kCopiesInSample; ++copy) {
      up.copy(up.onHost, up.onGpu);
      down.copy(down.onGpu, down.onHost);
    }
    checkCuda(cudaDeviceSynchronize(), "copy over PCIe");
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    fastest = std::max(fastest, static_cast<double>(kCopiesInSample * kBytes) / time.count());
  }
  return fastest;
}

}  // namespace

int main() try { fmt::print("{:.2f} GB/s each way\n", measure()); } catch (const std::exception& error) {
  std::fprintf(stderr, "pcie_limit: %s\n", error.what());
  return 1;
}
