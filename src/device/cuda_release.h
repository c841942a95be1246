// Puts off freeing CUDA memory until none of our kernels is running.
//
// cudaFree and its relatives wait for the whole device. If a kernel there is waiting for a rank that this thread has
// yet to launch or abort, that wait never ends. So owners only queue their release, and the queue is run when a
// communicator ends and finds every other one idle.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>

#include "device/cuda.h"

namespace tutti {

// An owner of `data` whose last copy queues `release`.
std::shared_ptr<std::byte> releasedWhenIdle(int device, void* data, std::function<void()> release);

// Runs the queued releases, unless a kernel may be running.
void releaseIfIdle() noexcept;

// Something that launches kernels. It holds the lock while it launches, and records `finished` after them.
// Kernels that outlive their source are still watched.
class KernelSource {
 public:
  KernelSource();
  KernelSource(const KernelSource&) = delete;
  ~KernelSource();

  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  cudaEvent_t finished() const { return finished_.get(); }
  bool isIdle() const;

  // A graph can be replayed at any moment without our knowing, so from now on nothing is freed while this lives.
  // Call it with the lock held.
  void markCaptured() { captured_ = true; }

 private:
  friend void releaseIfIdle() noexcept;

  CudaEvent finished_;
  std::mutex mutex_;
  bool captured_ = false;
};

}  // namespace tutti
