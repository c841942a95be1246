// A workspace whose buffers other processes can map.
#pragma once

#include <gtest/gtest.h>

#include "support/check.h"
#include "support/rank.h"

namespace test {

// Its memory is from ncclMemAlloc.
class IpcWorkspace : public GuestWorkspace {
 public:
  explicit IpcWorkspace(const Rank& owner) : GuestWorkspace(*owner.workspace), rank_(owner) {
    rank_.workspace = this;
    REQUIRE(ncclMemAlloc(&memory_, kBytes));
  }
  IpcWorkspace(const IpcWorkspace&) = delete;
  ~IpcWorkspace() override { EXPECT_EQ(ncclMemFree(memory_), ncclSuccess); }

  // The owner, with its buffers here.
  const Rank& rank() const { return rank_; }
  // Not the start of the allocation, so that an offset has to be carried along.
  uint8_t* arena() const override { return static_cast<uint8_t*>(memory_) + kSkipped; }

  static constexpr size_t kSkipped = 4352;
  static constexpr size_t kBytes = size_t{8} << 20;
  static constexpr size_t kUsable = kBytes - kSkipped;

 private:
  Rank rank_;
  void* memory_ = nullptr;
};

}  // namespace test
