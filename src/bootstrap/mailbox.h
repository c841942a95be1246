// Tagged messages between processes over TCP. A connection is made by its first message, and serves both directions.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <system_error>
#include <tuple>

#include "bootstrap/address.h"
#include "bootstrap/frames.h"

namespace tutti {

using Deadline = std::optional<std::chrono::steady_clock::time_point>;

// What may end a wait early. A stop throws abortedError(); a deadline gives std::errc::timed_out.
struct WaitLimit {
  std::stop_token stop;
  Deadline deadline;
};

// A handler that a mailbox's thread may call for as long as this object lives.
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

// All that it takes to write to a mailbox. Each has a token of its own, so a port that has passed to another mailbox
// never gets the messages of the first.
struct Contact {
  uint64_t token = 0;
  Address address;

  friend auto wireFields(Contact& self) { return std::tie(self.token, self.address); }
};

// Whether a message may leave a connection behind. Only those that do are sure to arrive in the order of sending.
enum class ConnectionMode { persistent, oneShot };

// It listens on a thread of its own, and keeps what arrives until that is asked for. Any thread may use it.
class Mailbox {
 public:
  static constexpr int kAnySender = INT32_MIN;
  static constexpr uint32_t kAnyTag = UINT32_MAX;
  // When the connections of a peer end, one of these comes after all its messages. It has an origin, but no sender.
  static constexpr uint32_t kLeft = UINT32_MAX - 1;  // It called leave(). The body is its last words.
  static constexpr uint32_t kLost = UINT32_MAX - 2;  // It did not. The body says how the connection ended.

  struct Wanted {
    int sender = kAnySender;
    uint32_t tag = kAnyTag;
    std::optional<Contact> source;  // If this mailbox has gone, the message will never come.
  };

  // Port 0 takes a free port. A connection that does not open with `token` is dropped.
  Mailbox(const Address& address, uint64_t token);
  ~Mailbox();

  const Contact& contact() const;

  // Returns once the system has taken the whole message.
  [[nodiscard]] std::error_code send(const Contact& to, const Message& message, const WaitLimit& limit,
                                     ConnectionMode mode = ConnectionMode::persistent);
  // Returns at once. A message to a mailbox that has gone is dropped.
  void post(const Contact& to, const Message& message, ConnectionMode mode = ConnectionMode::persistent);
  // The same, to every mailbox with which there is a connection.
  void postToNeighbours(const Message& message);

  // Gives std::errc::permission_denied if the source drops our handshake, and another error if it is gone.
  [[nodiscard]] std::error_code receive(const Wanted& wanted, Message& message, const WaitLimit& limit);

  // From now on the messages with `tag`, and those that are waiting, go to `handler`. It runs on the mailbox's thread,
  // so it must not wait: it may post(), but neither send() nor receive().
  [[nodiscard]] Subscription subscribe(uint32_t tag, Subscription::Handler handler);
  // Calls `handler` on that thread, again and again.
  [[nodiscard]] Subscription every(std::chrono::milliseconds period, std::function<void()> handler);
  // The same, once.
  void callAfter(std::chrono::milliseconds delay, const Subscription& handler);

  // Waits until what has been posted on open connections is with the system.
  void flush();
  // Frees the port for another listener.
  void stopListening();
  // Ends every connection, and waits a moment for the peers to have read `exitNotice`. The destructor leaves with none.
  void leave(const Bytes& exitNotice);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tutti
