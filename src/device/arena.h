// Small pieces of a device's memory that all live as long as their communicator.
#pragma once

#include <algorithm>
#include <vector>

#include "base/arithmetic.h"
#include "device/device.h"

namespace tutti {

class Arena {
 public:
  explicit Arena(const Device& device) : device_(device) {}

  // Zeroed, and on a cache line of its own.
  std::byte* take(size_t bytes) {
    bytes = roundUp(bytes, 128);
    if (bytes > left_) {
      const size_t size = std::max(bytes, 2 * kMiB);
      next_ = blocks_.emplace_back(device_.allocate(size)).get();
      left_ = size;
    }
    left_ -= bytes;
    next_ += bytes;
    return next_ - bytes;
  }

 private:
  const Device& device_;
  std::vector<Memory> blocks_;
  std::byte* next_ = nullptr;
  size_t left_ = 0;
};

}  // namespace tutti
