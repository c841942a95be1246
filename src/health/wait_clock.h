// Measures how long a rank has made no progress, by sampling its flight recorder and the reports of its waiting
// kernels.
#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>
#include <vector>

#include "exec/executor.h"
#include "health/flight_recorder.h"

namespace tutti {

// It adds up the nominal periods of its samples and does not read a clock. So a job that was suspended as a whole does
// not time out when it resumes.
class WaitClock {
 public:
  using Duration = std::chrono::milliseconds;

  WaitClock(const FlightRecorder& recorder, std::shared_ptr<ExecutorStatus> status, int ranks)
      : recorder_(recorder), status_(std::move(status)), isMarked_(ranks) {}

  bool kernelHasWaited() const { return std::atomic_ref(status_->kernelWait).load() != 0; }

  // Takes a sample, `period` after the previous one. Returns true unless it finds the same wait still going on.
  bool sample(Duration period) {
    const uint32_t progressCount = recorder_.progressCount();
    const bool threadIsStuck =
        std::exchange(progressCount_, progressCount) == progressCount && progressCount % 2 == 1 && recorder_.isAtWork();
    threadWaited_ = threadIsStuck ? threadWaited_ + period : Duration();
    uint32_t batch = recorder_.lastBatch();
    Duration waited = threadWaited_;
    bool isKernel = false;
    // A waiting kernel takes precedence, since its batch is no later than the one that the thread is issuing. The
    // kernel measures real time, so its figure may grow by at most two periods a sample.
    if (const uint64_t sign = std::atomic_ref(status_->kernelWait).exchange(0); sign != 0) {
      isKernel = true;
      batch = sign >> 32;
      waited = std::min(Duration(static_cast<uint32_t>(sign)), (batch == batch_ ? waited_ : Duration()) + 2 * period);
    }
    isThreadWaiting_ = !isKernel && waited.count() > 0;
    readMarks(isKernel);
    const bool hasEnded = batch != batch_ || waited <= waited_ / 2;
    batch_ = batch;
    waited_ = waited;
    return hasEnded;
  }

  // The batch that the last sample found waiting, and for how long.
  uint32_t batch() const { return batch_; }
  Duration waited() const { return waited_; }
  // Whether that was the issuing thread, which on a GPU waits only for links.
  bool isThreadWaiting() const { return isThreadWaiting_; }
  // Whether that wait is for `peer` itself, and not just for a call in which that rank takes part.
  bool awaits(int peer) const { return awaitsAll_ || isMarked_[peer]; }

 private:
  static bool takeMark(uint8_t& mark) {
    return std::atomic_ref(mark).load(std::memory_order_relaxed) != 0 && std::atomic_ref(mark).exchange(0) != 0;
  }

  // An all-pairs kernel under LL names no peer once all have entered the call, and may then be waiting for any.
  void readMarks(bool isKernel) {
    for (int peer = 0; peer < std::ssize(isMarked_); ++peer) isMarked_[peer] = takeMark(status_->awaits(peer));
    awaitsAll_ = takeMark(status_->awaitsAll) || (isKernel && std::ranges::count(isMarked_, true) == 0);
  }

  const FlightRecorder& recorder_;
  std::shared_ptr<ExecutorStatus> status_;
  std::vector<bool> isMarked_;  // By rank.
  bool awaitsAll_ = false;
  bool isThreadWaiting_ = false;
  uint32_t progressCount_ = 0;
  uint32_t batch_ = 0;
  Duration threadWaited_{};
  Duration waited_{};
};

}  // namespace tutti
