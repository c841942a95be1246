// The thread that runs the proxy for a GPU's kernels, and sleeps while there are none.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "device/placement.h"
#include "transport/net/proxy.h"

namespace tutti {

// How launches and graph replays wake the thread, and tell it that they are over. It is in pinned memory. The thread
// must never ask CUDA: a call such as cudaFree may hold the driver's lock while it waits for a kernel that needs us.
class Doorbell {
 public:
  void ring() {
    ++rings_;
    rings_.notify_all();
  }
  uint32_t rings() const { return rings_; }
  void awaitRing(uint32_t seen) const { rings_.wait(seen); }
  bool isQuiet() const { return replays_ == 0 && launchesBegun_ == launchesEnded_; }

  // Before a direct launch. After the kernel, the stream must write the result to endedWord().
  uint32_t beginLaunch() {
    const uint32_t number = ++launchesBegun_;
    ring();
    return number;
  }

  void* endedWord() { return &launchesEnded_; }

  // Host nodes, one before a graph's first kernel and one after its last. Their argument is the doorbell.
  static void beginReplay(void* doorbell) {
    ++static_cast<Doorbell*>(doorbell)->replays_;
    static_cast<Doorbell*>(doorbell)->ring();
  }
  static void endReplay(void* doorbell) { --static_cast<Doorbell*>(doorbell)->replays_; }

 private:
  std::atomic<uint32_t> launchesEnded_ = 0;
  std::atomic<uint32_t> launchesBegun_ = 0;
  std::atomic<uint32_t> rings_ = 0;
  std::atomic<int> replays_ = 0;
};

class ProxyThread {
 public:
  // The thread ends when `stop` is requested, or after it has given a failure to `onFailure`.
  ProxyThread(Proxy& proxy, int device, const Placement& placement, Doorbell& doorbell, const std::stop_token& stop,
              std::function<void(const Error&)> onFailure);
  ~ProxyThread();

 private:
  void serve(const std::stop_token& stop);

  Proxy& proxy_;
  Doorbell& doorbell_;
  std::atomic<bool> ending_ = false;
  std::jthread thread_;
};

}  // namespace tutti
