#include "exec/cuda/proxy_thread.h"

#include "base/backoff.h"
#include "base/log.h"
#include "base/process.h"

namespace tutti {

ProxyThread::ProxyThread(Proxy& proxy, int device, const Placement& placement, Doorbell& doorbell,
                         const std::stop_token& stop, std::function<void(const Error&)> onFailure)
    : proxy_(proxy), doorbell_(doorbell), thread_([this, device, placement, stop, onFailure = std::move(onFailure)] {
        beginLibraryThread("tutti-proxy");
        setLogDevice(device);
        placement.bindThisThread();
        try {
          serve(stop);
        } catch (...) {
          onFailure(currentError());
        }
      }) {}

ProxyThread::~ProxyThread() {
  ending_ = true;
  doorbell_.ring();
}

void ProxyThread::serve(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  // Calls come in bursts and waking is slow, so we stay up for this long after anything has moved.
  constexpr auto kLinger = std::chrono::milliseconds(2);
  Backoff backoff;
  for (Clock::time_point nextCheck; !stop.stop_requested();) {
    // Read first: whatever starts after the checks below has a later ring, and so ends the sleep.
    const uint32_t rings = doorbell_.rings();
    if (ending_) return;
    if (proxy_.progress()) {
      backoff.reset();
    } else if (Clock::now() < nextCheck) {
      // A kernel may be waiting, and a nap here would delay its first slice at every node of a ring in turn.
      backoff.waitAwake();
      continue;
    } else if (doorbell_.isQuiet() && !proxy_.hasUnsent()) {
      doorbell_.awaitRing(rings);
      backoff.reset();
    }
    nextCheck = Clock::now() + kLinger;
  }
}

}  // namespace tutti
