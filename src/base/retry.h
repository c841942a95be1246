// The pauses between attempts at something that may succeed later, such as reaching a machine whose address has yet to
// be resolved.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "base/error.h"

namespace tutti {

// Sleeps. Returns false if `stop` is requested first.
inline bool trySleepFor(std::chrono::steady_clock::duration time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

// The same, but it throws abortedError().
inline void sleepFor(std::chrono::steady_clock::duration time, const std::stop_token& stop) {
  if (!trySleepFor(time, stop)) throw abortedError();
}

class Retry {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Retry(Clock::time_point deadline) : deadline_(deadline) {}

  // Pauses, twice as long as last time and up to a second. Returns false if the deadline has then passed.
  bool pause(const std::stop_token& stop) {
    sleepFor(std::min(pause_, deadline_ - Clock::now()), stop);
    pause_ = std::min<Clock::duration>(2 * pause_, std::chrono::seconds(1));
    return Clock::now() < deadline_;
  }

 private:
  Clock::time_point deadline_;
  Clock::duration pause_ = std::chrono::milliseconds(10);
};

}  // namespace tutti
