// A handler that a mailbox's thread may call, for as long as its owner wants.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "bootstrap/frames.h"

namespace tutti {

class Subscription {
 public:
  using Handler = std::function<void(const Message&)>;

  class Slot {
   public:
    explicit Slot(Handler handler) : handler_(std::move(handler)) {}

    // False once the subscription has ended.
    bool call(const Message& message) {
      const std::scoped_lock lock(mutex_);
      if (handler_) handler_(message);
      return handler_ != nullptr;
    }
    void cancel() {
      const std::scoped_lock lock(mutex_);
      handler_ = nullptr;
    }

   private:
    std::mutex mutex_;
    Handler handler_;
  };

  Subscription() = default;
  explicit Subscription(std::shared_ptr<Slot> slot) : slot_(std::move(slot)) {}
  // For Mailbox::callAfter().
  static Subscription to(std::function<void()> handler) {
    return Subscription(std::make_shared<Slot>([handler = std::move(handler)](const Message&) { handler(); }));
  }
  Subscription(Subscription&&) noexcept = default;
  Subscription& operator=(Subscription other) noexcept {
    std::swap(slot_, other.slot_);
    return *this;
  }
  // Waits for a call that is under way, so it must not be ended by its handler, nor under a lock that that takes.
  ~Subscription() {
    if (slot_) slot_->cancel();
  }

  const std::shared_ptr<Slot>& slot() const { return slot_; }

 private:
  std::shared_ptr<Slot> slot_;
};

}  // namespace tutti
