// A brief wait for a peer or a kernel at the end of a communicator, whose cost must not grow with their number.
#pragma once

#include <atomic>
#include <chrono>

namespace tutti {

// What makes one such wait run out, such as a stopped peer, would make those of the next hundred communicators run out
// too. So for a second after that, they are cut short.
class SharedGrace {
 public:
  using Clock = std::chrono::steady_clock;

  explicit constexpr SharedGrace(std::chrono::milliseconds whole) : whole_(whole) {}

  Clock::time_point deadline() const {
    const Clock::time_point now = Clock::now();
    return now + (now < shortUntil_.load() ? kShort : whole_);
  }
  void noteRunOut() { shortUntil_ = Clock::now() + std::chrono::seconds(1); }

 private:
  static constexpr std::chrono::milliseconds kShort{2};

  std::chrono::milliseconds whole_;
  std::atomic<Clock::time_point> shortUntil_{};
};

}  // namespace tutti
