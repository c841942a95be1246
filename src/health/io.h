// Everything by which the health monitor reaches the world: the clock, timers, and messages to the other ranks.
//
// The library uses ControlPlaneIo. Tests supply a clock that they advance by hand and deliver messages in memory, so
// they can play minutes of a job's life without sleeping.
#pragma once

#include <chrono>
#include <functional>

#include "bootstrap/control_plane.h"

namespace tutti {

// Timers and message handlers all run on one thread, and never inside the call that sets them up or sends to them,
// except that subscribe() may pass on messages that were waiting. The methods are those of Mailbox and ControlPlane.
class HealthIo {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  virtual ~HealthIo() = default;

  virtual TimePoint now() const = 0;
  virtual void callAfter(std::chrono::milliseconds delay, const Subscription& handler) = 0;
  virtual Subscription every(std::chrono::milliseconds period, std::function<void()> handler) = 0;

  virtual Subscription subscribe(uint32_t tag, Subscription::Handler handler) = 0;
  virtual void post(int peer, uint32_t tag, const Bytes& body, ConnectionMode mode) = 0;
  virtual void postToNeighbours(uint32_t tag, const Bytes& body) = 0;
  virtual void flush() = 0;
  virtual void leave(const Bytes& exitNotice) = 0;
};

// The steady clock, and the thread and the connections of a control plane's mailbox.
class ControlPlaneIo final : public HealthIo {
 public:
  explicit ControlPlaneIo(ControlPlane& plane) : plane_(plane), mailbox_(plane.mailbox()) {}

  TimePoint now() const override { return std::chrono::steady_clock::now(); }
  void callAfter(std::chrono::milliseconds delay, const Subscription& handler) override {
    mailbox_.callAfter(delay, handler);
  }
  Subscription every(std::chrono::milliseconds period, std::function<void()> handler) override {
    return mailbox_.every(period, std::move(handler));
  }

  Subscription subscribe(uint32_t tag, Subscription::Handler handler) override {
    return mailbox_.subscribe(tag, std::move(handler));
  }
  void post(int peer, uint32_t tag, const Bytes& body, ConnectionMode mode) override {
    plane_.post(peer, tag, body, mode);
  }
  void postToNeighbours(uint32_t tag, const Bytes& body) override {
    mailbox_.postToNeighbours({plane_.rank(), tag, body});
  }
  void flush() override { mailbox_.flush(); }
  void leave(const Bytes& exitNotice) override { mailbox_.leave(exitNotice); }

 private:
  ControlPlane& plane_;
  Mailbox& mailbox_;
};

}  // namespace tutti
