// Prints the GB/s that the first GPU's PCIe link carries in each direction while both are busy. The benchmark sets
// Tutti's speed through host memory against this. Either the copy engines or a kernel may be the faster, so it tries
// both.
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <stdexcept>

namespace {

constexpr size_t kBytes = size_t{64} << 20;
constexpr int kCopiesInSample = 4;
constexpr int kSamples = 3;
constexpr int kMostBlocks = 16;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

__global__ void copyKernel(uint4* __restrict__ to, const uint4* __restrict__ from) {
#pragma unroll 4
  for (size_t at = blockIdx.x * blockDim.x + threadIdx.x; at < kBytes / sizeof(uint4); at += gridDim.x * blockDim.x)
    to[at] = from[at];
}

using Buffer = std::unique_ptr<uint4, cudaError_t (*)(void*)>;

// One direction: a buffer at each end, and a stream.
struct Direction {
  Direction() {
    uint4* memory = nullptr;
    check(cudaMalloc(&memory, kBytes));
    onGpu.reset(memory);
    check(cudaMallocHost(&memory, kBytes));
    onHost.reset(memory);
    cudaStream_t made = nullptr;
    check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
    stream.reset(made);
  }

  // With no blocks, a copy engine does it.
  void copy(const Buffer& to, const Buffer& from, int blocks) const {
    if (blocks == 0) return check(cudaMemcpyAsync(to.get(), from.get(), kBytes, cudaMemcpyDefault, stream.get()));
    copyKernel<<<blocks, 1024, 0, stream.get()>>>(to.get(), from.get());
    check(cudaGetLastError());
  }

  Buffer onGpu{nullptr, cudaFree};
  Buffer onHost{nullptr, cudaFreeHost};
  std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)> stream{nullptr, cudaStreamDestroy};
};

double measure() {
  const Direction up;
  const Direction down;
  double fastest = 0;
  for (int blocks = 0; blocks <= kMostBlocks; blocks = std::max(1, 2 * blocks)) {
    for (int sample = 0; sample < kSamples; ++sample) {
      const auto start = std::chrono::steady_clock::now();
      for (int copy = 0; copy < kCopiesInSample; ++copy) {
        up.copy(up.onHost, up.onGpu, blocks);
        down.copy(down.onGpu, down.onHost, blocks);
      }
      check(cudaDeviceSynchronize());
      const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
      fastest = std::max(fastest, static_cast<double>(kCopiesInSample * kBytes) / time.count());
    }
  }
  return fastest;
}

}  // namespace

int main() try { std::printf("%.2f GB/s each way\n", measure()); } catch (const std::exception& error) {
  std::fprintf(stderr, "pcie_limit: %s\n", error.what());
  return 1;
}
