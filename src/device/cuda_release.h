// Defers the freeing of CUDA memory until none of Tutti's kernels is running.
//
// cudaFree, cudaHostUnregister and cudaIpcCloseMemHandle synchronise the whole device. If a kernel there is waiting for
// a rank that this thread has yet to launch or abort, they deadlock. So the owner of such memory only queues its
// release. The queue is run when a communicator is destroyed and finds that every other one is idle.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "device/cuda.h"

namespace tutti {

// Returns a shared pointer to `data`. When its last copy is destroyed, `release` is queued.
std::shared_ptr<std::byte> releasedWhenIdle(int device, void* data, std::function<void()> release);

// Runs the queued releases, unless a kernel may be running.
void releaseIfIdle() noexcept;

// Tracks whether the kernels of one executor may still be running. The executor holds lock() while it launches, and
// records the event finished() after its kernels. If it is destroyed before they end, releases keep waiting for that
// event.
class KernelSource {
 public:
  KernelSource();
  KernelSource(const KernelSource&) = delete;
  ~KernelSource();

  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  cudaEvent_t finished() const { return finished_.get(); }
  bool isIdle() const;

  // Holds back all releases while `graph` lives. The application can replay it at any moment without telling Tutti, and
  // a free that then waited for its kernel would keep the other ranks of this process from launching theirs.
  void holdReleasesFor(std::weak_ptr<void> graph);

 private:
  friend void releaseIfIdle() noexcept;

  CudaEvent finished_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<void>> graphs_;
};

}  // namespace tutti
