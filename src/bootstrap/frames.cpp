#include "bootstrap/frames.h"

#include <utility>

#include "base/wire.h"

namespace tutti {
namespace {

constexpr uint64_t kMagic = 0x33'69'74'74'75'54;  // "Tutti3"

struct Handshake {
  uint64_t magic;
  uint64_t recipientToken;
  uint64_t senderToken;
};

struct Envelope {
  int32_t sender;
  uint32_t tag;
  uint64_t bytes;
};

}  // namespace

Bytes encodeHandshake(uint64_t recipientToken, uint64_t senderToken) {
  return toBytes(Handshake{kMagic, recipientToken, senderToken});
}

Bytes encodeMessage(const Message& message) {
  return toBytes(Envelope{message.sender, message.tag, message.body.size()}) + message.body;
}

FrameReader::FrameReader(uint64_t ownToken) : ownToken_(ownToken), buffer_(sizeof(Handshake), '\0') {}

FrameReader::Event FrameReader::filled() {
  if (part_ == Part::handshake) {
    const auto handshake = fromBytes<Handshake>(buffer_);
    if (handshake.magic != kMagic || handshake.recipientToken != ownToken_) return Event::invalid;
    message_.origin = handshake.senderToken;
    return expect(Part::envelope, sizeof(Envelope), Event::handshake);
  }
  if (part_ == Part::envelope) {
    const auto envelope = fromBytes<Envelope>(buffer_);
    if (envelope.bytes > kMaxMessageBytes) return Event::invalid;
    message_.sender = envelope.sender;
    message_.tag = envelope.tag;
    return expect(Part::body, envelope.bytes, Event::none);
  }
  message_.body = std::exchange(buffer_, {});
  return expect(Part::envelope, sizeof(Envelope), Event::message);
}

Message FrameReader::takeMessage() {
  return {message_.sender, message_.tag, std::move(message_.body), message_.origin};
}

FrameReader::Event FrameReader::expect(Part part, size_t bytes, Event event) {
  part_ = part;
  buffer_.resize(bytes);
  return event;
}

}  // namespace tutti
