// What travels on a control connection: a handshake, and then messages, each behind an envelope.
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
  uint64_t origin = 0;  // On arrival, the token of the mailbox that sent it, or 0 if that did not say.
};

// The sender proves that it knows the recipient's token. With a token of its own, it asks to be answered.
Bytes encodeHandshake(uint64_t recipientToken, uint64_t senderToken);
Bytes encodeMessage(const Message& message);

// Reads one direction of a connection. It asks for no byte beyond the handshake until that has shown the token.
class FrameReader {
 public:
  enum class Event { none, handshake, message, invalid };

  explicit FrameReader(uint64_t ownToken);

  // Fill all of room(), and then call filled(). After junk, drop the connection.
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
