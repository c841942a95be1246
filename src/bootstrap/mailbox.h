// Tagged messages between processes over TCP. A connection is made by its first message, and serves both directions.
#pragma once

#include <memory>

#include "bootstrap/address.h"
#include "bootstrap/inbox.h"
#include "bootstrap/subscription.h"

namespace tutti {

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
