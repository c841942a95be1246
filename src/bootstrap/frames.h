// The framing of a control connection. Each direction starts with a *handshake*, in which the sender presents the
// recipient's secret token. Messages follow, each behind a fixed *envelope* with its sender, tag and length.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/wire.h"

namespace tutti {

inline constexpr size_t kMaxMessageBytes = 64 << 20;

struct Message {
  int sender;
  uint32_t tag;
  Bytes body;
  uint64_t origin = 0;  // Set on arrival: the token of the sending mailbox, or 0 over a one-shot connection.
};

// A `senderToken` other than 0 asks for a persistent connection, on which the recipient answers with its own handshake.
Bytes encodeHandshake(uint64_t recipientToken, uint64_t senderToken);
Bytes encodeMessage(const Message& message);

// Parses one direction of a connection. It asks for no byte beyond the handshake until it has checked the token, so an
// unauthenticated client cannot make it allocate.
class FrameReader {
 public:
  enum class Event { none, handshake, message, invalid };

  explicit FrameReader(uint64_t ownToken);

  // Fill all of nextBuffer() from the socket, and then call filled(). After Event::invalid, close the connection.
  std::span<char> nextBuffer() { return buffer_; }
  Event filled();

  uint64_t peerToken() const { return message_.origin; }
  Message takeMessage();

 private:
  enum class Part { handshake, envelope, body };

  Event expect(Part part, size_t bytes, Event event);

  uint64_t ownToken_;
  Part part_ = Part::handshake;
  Bytes buffer_;
  Message message_{};
};

}  // namespace tutti
