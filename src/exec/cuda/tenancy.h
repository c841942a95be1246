// Counts the channels that this process's communicators have on each GPU.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "base/fork.h"
#include "device/device.h"
#include "exec/cuda/kernel.h"

namespace tutti {

class Tenancy {
 public:
  // A communicator that never runs beside another takes no room from them.
  Tenancy(const DeviceInfo& gpu, int channels, bool runsAlone)
      : total_(totalOf(gpu.ordinal)), channels_(runsAlone ? 0 : channels), multiprocessors_(gpu.multiprocessors) {
    total_ += channels_;
  }
  Tenancy(const Tenancy&) = delete;
  ~Tenancy() { total_ -= channels_; }

  Density density() const {
    return total_ <= multiprocessors_ ? Density::onePerMultiprocessor : Density::twoPerMultiprocessor;
  }

 private:
  struct Totals {
    std::mutex mutex;
    std::map<int, std::atomic<int>> byOrdinal;
  };

  static std::atomic<int>& totalOf(int ordinal) {
    auto& totals = processWide<Totals>();
    const std::scoped_lock lock(totals.mutex);
    return totals.byOrdinal[ordinal];
  }

  std::atomic<int>& total_;
  int channels_;
  int multiprocessors_;
};

}  // namespace tutti
