// The pause between two polls of memory by a CPU thread. A short wait spins, a longer one yields the core, and a long
// one sleeps. The caller resets it whenever it makes progress.
#pragma once

#include <chrono>
#include <thread>

namespace tutti {

class Backoff {
 public:
  void reset() { waits_ = 0; }

  void wait() {
    if (waits_ < kSpins + kYields) return waitAwake();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }

  // Never sleeps, however long the wait.
  void waitAwake() {
    // With more ranks than cores, the rank that we are waiting for may need this very core.
    waits_ < kSpins ? relax() : std::this_thread::yield();
    if (waits_ < kSpins + kYields) ++waits_;
  }

 private:
  static constexpr int kSpins = 32;
  static constexpr int kYields = 20000;

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  int waits_ = 0;
};

}  // namespace tutti
