// Tells how long a rank's work has made no progress, from a look at it now and then.
#pragma once

#include <algorithm>
#include <chrono>

#include "exec/executor.h"
#include "health/flight_recorder.h"

namespace tutti {

// It counts looks and not the time between them, so a job that was suspended as a whole does not wake up timed out.
class WaitClock {
 public:
  using Duration = std::chrono::milliseconds;

  explicit WaitClock(const FlightRecorder& recorder) : recorder_(recorder) {}

  void watchKernels(std::shared_ptr<WaitSign> sign) { sign_ = std::move(sign); }
  bool hasKernels() const { return sign_ != nullptr; }
  bool kernelHasWaited() const { return sign_ && sign_->load() != 0; }

  // Says whether the wait of the last look, if there was one, has ended.
  bool sample(Duration period) {
    const uint32_t progressCount = recorder_.progressCount();
    const bool threadIsStuck =
        std::exchange(progressCount_, progressCount) == progressCount && progressCount % 2 == 1 && recorder_.isAtWork();
    threadWaited_ = threadIsStuck ? threadWaited_ + period : Duration();
    uint32_t batch = recorder_.lastBatch();
    Duration waited = threadWaited_;
    // A kernel that waits is older than what the thread is at.
    if (const uint64_t sign = sign_ ? sign_->exchange(0) : 0; sign != 0) {
      batch = sign >> 32;
      waited = std::min(Duration(static_cast<uint32_t>(sign)), (batch == batch_ ? waited_ : Duration()) + 2 * period);
    }
    const bool hasEnded = batch != batch_ || waited <= waited_ / 2;
    batch_ = batch;
    waited_ = waited;
    return hasEnded;
  }

  uint32_t batch() const { return batch_; }
  Duration waited() const { return waited_; }

 private:
  const FlightRecorder& recorder_;
  std::shared_ptr<WaitSign> sign_;
  uint32_t progressCount_ = 0;
  uint32_t batch_ = 0;
  Duration threadWaited_{};
  Duration waited_{};
};

}  // namespace tutti
