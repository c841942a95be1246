#include "support/workspace.h"

#include <tutti.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "support/check.h"
#if TUTTI_WITH_CUDA
#include "support/cuda_objects.h"
#include "support/slow_copy.h"
#endif

namespace test {
namespace {

constexpr size_t kAlignment = 256;

class HostWorkspace : public Workspace {
 public:
  explicit HostWorkspace(int index) : Workspace(index) {}

  void upload(uint8_t* to, std::span<const uint8_t> from) override { std::memcpy(to, from.data(), from.size()); }
  void download(std::span<uint8_t> to, const uint8_t* from) override { std::memcpy(to.data(), from, to.size()); }

 private:
  uint8_t* arena() const override { return static_cast<uint8_t*>(arena_.get()); }

  std::unique_ptr<void, void (*)(void*)> arena_{std::aligned_alloc(kAlignment, kArenaBytes), std::free};
};

#if TUTTI_WITH_CUDA
class GpuWorkspace : public Workspace {
 public:
  explicit GpuWorkspace(int index) : Workspace(index), device_(index % deviceCount()) {
    const int callersDevice = currentDevice();
    REQUIRE(cudaSetDevice(device_));
    for (Stream& stream : streams_) stream = makeStream();
    void* memory = nullptr;
    REQUIRE(cudaMalloc(&memory, kArenaBytes));
    arena_.reset(memory);
    REQUIRE(cudaHostAlloc(&memory, kStagingBytes, cudaHostAllocPortable));
    staging_.reset(memory);
    REQUIRE(slowCopy(nullptr, nullptr, 0, 0, streams_[0].get()));  // loads the kernel
    StreamMark(device_, streams_[0].get()).await();
    REQUIRE(cudaSetDevice(callersDevice));
  }

  int device() const override { return device_; }
  void makeCurrent() const override { REQUIRE(cudaSetDevice(device_)); }
  cudaStream_t stream(int which) const override { return streams_.at(which).get(); }
  void wait(cudaStream_t stream) const override { StreamMark(device_, stream).await(); }

  void upload(uint8_t* to, std::span<const uint8_t> from) override {
    for (size_t done = 0; done < from.size(); done += kStagingBytes) {
      const size_t bytes = std::min(kStagingBytes, from.size() - done);
      std::memcpy(staging_.get(), &from[done], bytes);
      copy(to + done, staging_.get(), bytes);
    }
  }

  void download(std::span<uint8_t> to, const uint8_t* from) override {
    for (size_t done = 0; done < to.size(); done += kStagingBytes) {
      const size_t bytes = std::min(kStagingBytes, to.size() - done);
      copy(staging_.get(), from + done, bytes);
      std::memcpy(&to[done], staging_.get(), bytes);
    }
  }

 private:
  // Copies go through pinned memory, because one from pageable memory can hold up other threads' CUDA calls.
  static constexpr size_t kStagingBytes = size_t{2} << 20;

  uint8_t* arena() const override { return static_cast<uint8_t*>(arena_.get()); }

  void copy(void* to, const void* from, size_t bytes) const {
    REQUIRE(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream(0)));
    wait(stream(0));
  }

  int device_;
  std::array<Stream, 2> streams_;
  CudaOwner<void*, cudaFree> arena_;
  CudaOwner<void*, cudaFreeHost> staging_;
};
#endif

std::array<std::unique_ptr<Workspace>, kMaxRanks> workspaces;

std::unique_ptr<Workspace> makeWorkspace(int index) {
#if TUTTI_WITH_CUDA
  if (onGpu()) return std::make_unique<GpuWorkspace>(index);
#endif
  return std::make_unique<HostWorkspace>(index);
}

}  // namespace

bool onGpu() {
  static const bool gpu = [] {
    tuttiBackend_t backend{};
    REQUIRE(tuttiGetBackend(&backend));
    return backend == tuttiBackendCuda;
  }();
  return gpu;
}

Workspace& Workspace::of(int index) {
  if (!workspaces.at(index)) workspaces[index] = makeWorkspace(index);
  return *workspaces[index];
}

void Workspace::releaseAll() { workspaces = {}; }

uint8_t* Workspace::take(size_t bytes) {
  if (bytes > kArenaBytes - used_) fail(concat("The test's arena has no room for ", bytes, " more bytes"));
  uint8_t* block = arena() + used_;
  used_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  ++blocks_;
  return block;
}

void Workspace::giveBack(uint8_t* /*block*/) {
  if (--blocks_ == 0) used_ = 0;
}

}  // namespace test
