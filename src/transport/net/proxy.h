// The progress engine that carries slots between a rank's FIFOs and a network. To the executor, it is the peer.
//
// A sending FIFO's slots are posted as soon as the executor notes them, and the head follows the completions. A
// receiving FIFO posts each free slot, which is the credit that lets the far end send, and the tail follows the
// completions. All kSlots slots can be in flight at once.
//
// A *pooled* FIFO serves the Send/Recv links of all peers on one channel, so memory does not grow with the peers. That
// works because a channel runs one transfer at a time in each direction, and the executor's notes say whose turn it is.
#pragma once

#include <array>
#include <chrono>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.h"
#include "trace/trace_record.h"
#include "transport/link.h"
#include "transport/net/network.h"

namespace tutti {

// In host memory, since the proxy cannot read a GPU's. Each side writes cache lines of its own.
struct ProxyCounters {
  alignas(128) uint64_t fromProxy;
  alignas(128) uint64_t fromExecutor;
  uint64_t requests[kSlots];
};

class ProxiedFifo {
 public:
  ProxiedFifo(ProxyCounters& counters, std::byte* slots, uint32_t slotBytes, bool sends, bool pooled)
      : counters_(counters), slots_(slots), slotBytes_(slotBytes), sends_(sends), pooled_(pooled) {}

  // A route is numbered when its link is offered, and may be used once that is confirmed.
  uint32_t reserveRoute();
  void openRoute(uint32_t route, Connection& connection, int channel = 0) {
    routes_[route].connection = &connection;
    channel_ = channel;
  }

  // Says whether anything moved.
  bool progress() { return sends_ ? progressSend() : progressReceive(); }
  // The same, and records it on its channel's ring.
  bool progress(const TraceRings& trace);
  bool hasUnsent() const { return sends_ && (completed_ < posted_ || requestAt(posted_ + 1).saysFilled(posted_ + 1)); }

 private:
  struct Route {
    Connection* connection = nullptr;
    uint64_t posted = 0;
    uint64_t completed = 0;
    std::optional<Error> failure;
  };

  // A posted slot: its route, and its number among that route's posts.
  struct InFlight {
    uint32_t route;
    uint64_t number;
  };

  bool progressSend();
  bool progressReceive();
  ProxyRequest requestAt(uint64_t count) const;
  void post(uint32_t route, uint32_t bytes);
  bool pollCompletions();

  ProxyCounters& counters_;
  std::byte* slots_;
  uint32_t slotBytes_;
  bool sends_;
  bool pooled_;
  int channel_ = 0;
  std::vector<Route> routes_;
  std::array<InFlight, kSlots> inFlight_{};
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
};

// It has no thread of its own. The host executor calls it between steps, and the CUDA executor lends it a thread.
class Proxy {
 public:
  explicit Proxy(Network& network) : network_(network) {}

  ProxiedFifo& add(const ProxiedFifo& fifo);
  // A ring for each channel. Call it before the first progress().
  void recordOn(const TraceRings& trace) { trace_ = trace; }
  // Hold this while changing the routes of a FIFO that has been added.
  [[nodiscard]] std::unique_lock<std::mutex> pause() { return std::unique_lock(mutex_); }

  // Never waits. Says whether anything moved, and throws if a connection that the executor needs has failed.
  bool progress();
  bool hasUnsent() const;

 private:
  Network& network_;
  TraceRings trace_;
  mutable std::mutex mutex_;
  std::deque<ProxiedFifo> fifos_;
  std::chrono::steady_clock::time_point nextEventCheck_;
};

}  // namespace tutti
