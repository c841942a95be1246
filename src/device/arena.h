// A bump allocator of device memory. It serves a communicator's many small allocations from a few large blocks, and
// frees them all together when it is destroyed.
#pragma once

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/arithmetic.h"
#include "device/device.h"

namespace tutti {

class Arena {
 public:
  explicit Arena(const Device& device) : device_(device) {}

  // Returns zeroed memory that shares no 128-byte cache line with another allocation.
  std::byte* take(size_t bytes) {
    bytes = roundUp(bytes, 128);
    if (bytes > left_) {
      const size_t size = std::max(bytes, 2 * kMiB);
      next_ = blocks_.emplace_back(device_.allocate(size)).get();
      left_ = size;
      bytes_ += roundUp(size, device_.pageBytes());
    }
    left_ -= bytes;
    next_ += bytes;
    return next_ - bytes;
  }

  // What it has taken from the device. Any thread may ask.
  size_t bytes() const { return bytes_; }

 private:
  const Device& device_;
  std::vector<Memory> blocks_;
  std::byte* next_ = nullptr;
  size_t left_ = 0;
  std::atomic<size_t> bytes_ = 0;
};

}  // namespace tutti
