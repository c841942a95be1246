// Ends the process if a scope lasts too long.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "common/failure.h"

namespace tutti::perf {

// The deadline is kept by a thread of its own, because the guarded thread may be blocked inside the library.
class Watchdog {
 public:
  // Zero seconds is no limit.
  Watchdog(int seconds, std::string_view activity) {
    if (seconds == 0) return;
    thread_ = std::jthread([seconds, name = std::string(activity)](const std::stop_token& stop) {
      std::mutex mutex;
      std::unique_lock lock(mutex);
      std::condition_variable_any().wait_for(lock, stop, std::chrono::seconds(seconds), [] { return false; });
      if (!stop.stop_requested()) fail(Exit::timeout, "{} did not finish within {} s (-T).", name, seconds);
    });
  }

 private:
  std::jthread thread_;
};

}  // namespace tutti::perf
