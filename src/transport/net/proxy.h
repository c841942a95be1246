// The proxy moves slots between a rank's FIFOs and a network. To the executor it looks like the peer at the other end
// of the FIFO. The executor tells it what to do through *proxy requests* (ProxyRequest in transport/link.h).
//
// On a sending FIFO the proxy posts each slot as soon as a request says that it is filled, and advances the head as the
// sends complete. On a receiving FIFO it posts each free slot, which is the credit that lets the far end send, and
// advances the tail as the receives complete. All kSlots slots can be in flight at once.
//
// A *pooled* FIFO serves the Send/Recv links of several peers, so that memory does not grow with the number of peers.
// Each of those links is a *route* of the FIFO, with its own connection. This works because their transfers run one at
// a time in each direction, and each request names its route.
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

// The words that the executor and the proxy share. They are in host memory, since the proxy cannot read a GPU's, and
// each side writes its own cache lines.
struct ProxyCounters {
  alignas(128) uint64_t fromProxy;     // The slots whose sends or receives are complete.
  alignas(128) uint64_t fromExecutor;  // At a receiver, the slots that the executor has read.
  uint64_t requests[kSlots];           // A sender has one for each slot. A receiver uses only the first.
};

class ProxiedFifo {
 public:
  // With `postsOnlyWanted`, a receiver posts a slot only once the executor has asked for its message.
  ProxiedFifo(ProxyCounters& counters, std::byte* slots, uint32_t slotBytes, bool sends, bool postsOnlyWanted)
      : counters_(counters), slots_(slots), slotBytes_(slotBytes), sends_(sends), postsOnlyWanted_(postsOnlyWanted) {}

  // A route gets its number when its link is offered, and its connection once the link is confirmed.
  uint32_t reserveRoute();
  void openRoute(uint32_t route, Connection& connection, int channel = 0) {
    routes_[route].connection = &connection;
    channel_ = channel;
  }

  // Posts what it can and polls for completions. Says whether anything moved.
  bool progress() { return sends_ ? progressSend() : progressReceive(); }
  // Does the same, and records any movement in the trace ring of the FIFO's channel.
  bool progress(const TraceRings& trace);
  // Posts the slots that are filled, up to number `count`, whose data is still in `data`.
  void sendFrom(uint64_t count, std::span<const std::byte> data);
  bool takesRequestsAt(const uint64_t* requests) const { return requests == counters_.requests; }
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
  void post(uint32_t route, uint32_t bytes, std::span<const std::byte> tail = {});
  bool pollCompletions();

  ProxyCounters& counters_;
  std::byte* slots_;
  uint32_t slotBytes_;
  bool sends_;
  bool postsOnlyWanted_;
  int channel_ = 0;
  std::vector<Route> routes_;
  std::array<InFlight, kSlots> inFlight_{};
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
};

// The proxy has no thread of its own. The host executor calls it between steps, and the CUDA executor runs a thread for
// it.
class Proxy {
 public:
  explicit Proxy(Network& network) : network_(network) {}

  ProxiedFifo& add(const ProxiedFifo& fifo);
  // Turns on tracing, with a ring for each channel. Call it before the first progress().
  void recordOn(const TraceRings& trace) { trace_ = trace; }
  // Hold this while changing the routes of a FIFO that has been added.
  [[nodiscard]] std::unique_lock<std::mutex> pause() { return std::unique_lock(mutex_); }

  // Never waits. Says whether anything moved, and throws if a connection that the executor needs has failed.
  bool progress();
  bool hasUnsent() const;
  // For the host executor, once it has made the request for slot number `count` of a link, and in place of copying
  // `data` into that slot.
  void sendFrom(const LinkEnd& end, uint64_t count, std::span<const std::byte> data);

 private:
  Network& network_;
  TraceRings trace_;
  mutable std::mutex mutex_;
  std::deque<ProxiedFifo> fifos_;
  std::chrono::steady_clock::time_point nextEventCheck_;
};

}  // namespace tutti
