#include "transport/net/proxy.h"

#include <algorithm>
#include <atomic>

#include "trace/trace.h"

namespace tutti {

uint32_t ProxiedFifo::reserveRoute() {
  routes_.emplace_back();
  return static_cast<uint32_t>(routes_.size() - 1);
}

// Acquire: the network must read a slot only after we have seen the request that says that it is filled.
ProxyRequest ProxiedFifo::requestAt(uint64_t count) const {
  return {std::atomic_ref(counters_.requests[count % kSlots]).load(std::memory_order_acquire)};
}

bool ProxiedFifo::progress(const TraceRings& trace) {
  const uint64_t begin = Trace::now();
  const uint64_t posted = posted_;
  const uint64_t completed = completed_;
  if (!progress()) return false;
  trace.add(channel_, {begin, Trace::now(), 0, sends_ ? Activity::send : Activity::receive, 0,
                       static_cast<uint16_t>(posted_ - posted), static_cast<uint16_t>(completed_ - completed)});
  return true;
}

bool ProxiedFifo::progressSend() {
  const uint64_t before = posted_;
  for (ProxyRequest request{}; (request = requestAt(posted_ + 1)).saysFilled(posted_ + 1);)
    post(request.route(), request.bytes());
  const bool completed = pollCompletions();
  return completed || posted_ != before;
}

void ProxiedFifo::sendFrom(uint64_t count, std::span<const std::byte> data) {
  while (posted_ < count) {
    const ProxyRequest request = requestAt(posted_ + 1);
    post(request.route(), request.bytes(), posted_ + 1 == count ? data : std::span<const std::byte>());
  }
}

bool ProxiedFifo::progressReceive() {
  const ProxyRequest want = requestAt(0);
  if (want.route() >= routes_.size() || routes_[want.route()].connection == nullptr) return false;
  const uint64_t wanted = want.wantedCount(completed_);
  // Acquire: the network overwrites a slot after the executor has read it.
  const uint64_t room = std::atomic_ref(counters_.fromExecutor).load(std::memory_order_acquire) + kSlots;
  const uint64_t before = posted_;
  Route& route = routes_[want.route()];
  bool arrived = false;
  if (!route.failure) {
    try {
      while (posted_ < (postsOnlyWanted_ ? std::min(room, wanted) : room)) post(want.route(), slotBytes_);
      // A poll can be a system call, so a link that nobody is waiting on is left alone.
      if (wanted > completed_ || posted_ != before) arrived = pollCompletions();
    } catch (const Error& error) {
      route.failure = error;
    }
  }
  // A broken connection is an error only once the executor wants more from it, because a sender that has sent
  // everything may exit.
  if (route.failure && wanted > completed_) throw Error(*route.failure);
  return arrived || posted_ != before;
}

void ProxiedFifo::post(uint32_t route, uint32_t bytes, std::span<const std::byte> tail) {
  const size_t slot = (posted_ + 1) % kSlots;
  const std::span<std::byte> memory(slots_ + slot * slotBytes_, bytes);
  Connection& connection = *routes_[route].connection;
  tail.empty() ? connection.post(memory) : connection.postWithTail(memory, tail);
  inFlight_[slot] = {route, ++routes_[route].posted};
  ++posted_;
}

bool ProxiedFifo::pollCompletions() {
  // Every route in flight is polled, and not only the oldest, so that a slow peer does not hold up the others' data.
  const Route* polled = nullptr;
  for (uint64_t count = completed_ + 1; count <= posted_; ++count) {
    const InFlight& entry = inFlight_[count % kSlots];
    Route& route = routes_[entry.route];
    if (&route != polled && route.completed < entry.number) route.completed = route.connection->poll();
    polled = &route;
  }
  const uint64_t before = completed_;
  for (; completed_ < posted_; ++completed_) {
    const InFlight& entry = inFlight_[(completed_ + 1) % kSlots];
    if (routes_[entry.route].completed < entry.number) break;
  }
  if (completed_ == before) return false;
  // Release: the network has finished with these slots before the executor hears of it.
  std::atomic_ref(counters_.fromProxy).store(completed_, std::memory_order_release);
  return true;
}

ProxiedFifo& Proxy::add(const ProxiedFifo& fifo) {
  const std::scoped_lock lock(mutex_);
  return fifos_.emplace_back(fifo);
}

bool Proxy::progress() {
  const std::scoped_lock lock(mutex_);
  bool moved = false;
  for (ProxiedFifo& fifo : fifos_) moved |= trace_ ? fifo.progress(trace_) : fifo.progress();
  if (const auto now = std::chrono::steady_clock::now(); now >= nextEventCheck_) {
    nextEventCheck_ = now + std::chrono::milliseconds(10);
    network_.checkEvents();
  }
  return moved;
}

void Proxy::sendFrom(const LinkEnd& end, uint64_t count, std::span<const std::byte> data) {
  const std::scoped_lock lock(mutex_);
  std::ranges::find_if(fifos_, [&](const ProxiedFifo& fifo) {
    return fifo.takesRequestsAt(end.requests);
  })->sendFrom(count, data);
}

bool Proxy::hasUnsent() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(fifos_, &ProxiedFifo::hasUnsent);
}

}  // namespace tutti
