// Measures how long a rank has made no progress, by sampling its flight recorder and the reports of its waiting
// kernels.
#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>

#include "exec/executor.h"
#include "health/flight_recorder.h"

namespace tutti {

// It adds up the nominal periods of its samples and does not read a clock. So a job that was suspended as a whole does
// not time out when it resumes.
class WaitClock {
 public:
  using Duration = std::chrono::milliseconds;

  explicit WaitClock(const FlightRecorder& recorder) : recorder_(recorder) {}

  void watchKernels(std::shared_ptr<WaitSign> sign) { sign_ = std::move(sign); }
  bool hasKernels() const { return sign_ != nullptr; }
  bool kernelHasWaited() const { return sign_ && sign_->load() != 0; }

  // Takes a sample, `period` after the previous one. Returns true unless it finds the same wait still going on.
  bool sample(Duration period) {
    const uint32_t progressCount = recorder_.progressCount();
    const bool threadIsStuck =
        std::exchange(progressCount_, progressCount) == progressCount && progressCount % 2 == 1 && recorder_.isAtWork();
    threadWaited_ = threadIsStuck ? threadWaited_ + period : Duration();
    uint32_t batch = recorder_.lastBatch();
    Duration waited = threadWaited_;
    // A waiting kernel takes precedence, since its batch is no later than the one that the thread is issuing. The
    // kernel measures real time, so its figure may grow by at most two periods a sample.
    if (const uint64_t sign = sign_ ? sign_->exchange(0) : 0; sign != 0) {
      batch = sign >> 32;
      waited = std::min(Duration(static_cast<uint32_t>(sign)), (batch == batch_ ? waited_ : Duration()) + 2 * period);
    }
    const bool hasEnded = batch != batch_ || waited <= waited_ / 2;
    batch_ = batch;
    waited_ = waited;
    return hasEnded;
  }

  // The batch that the last sample found waiting, and for how long.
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
