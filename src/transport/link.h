// A link is a FIFO in memory. This is its layout, for the CPU and the GPU alike.
//
// A FIFO is a ring of slots, and each end counts the slots that it has used since the link was made. The sender
// publishes its count as the *tail*, and the receiver as the *head*. Slots and tail live at the receiver and the head
// at the sender, so each end polls only its own memory. The sender may be kSlots ahead of the head.
//
// A protocol is how the receiver learns that a slot is full:
//   Simple  The slot is all data. The sender writes it, fences, and then publishes the tail.
//   LL      The slot is 16-byte lines: data, flag, data, flag. An 8-byte store arrives whole, so a reader that sees the
//           flag also sees the four bytes beside it, and neither a fence nor the tail is needed.
//   LL128   The slot is 128-byte lines, of 120 bytes of data and then a flag. On a GPU this is right only where a
//           warp's 128-byte store arrives whole. On the CPU, the flag is stored with release and read with acquire.
// A flag is the slot's count. Each protocol has a FIFO of its own, so that data is never taken for a flag.
//
// Before each slot is a *header*. Its first word is a *call tag*, made from the signature of the call, and a receiver
// waits for the tag that it expects of a call's first slot. So it never takes one call's data for another's.
//
// Over a network, each end has a FIFO of its own and a proxy carries the slots from one to the other. A network fills
// a buffer in no fixed order, so there the counters announce the slots under every protocol, and flags decide nothing.
// A line is therefore shipped only when whole, and the protocols can share one FIFO.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/arithmetic.h"
#include "base/protocol.h"

namespace tutti {

inline constexpr int kSlots = 8;
inline constexpr size_t kSlotUnit = kKiB;  // A slot's size is a multiple of this.

inline constexpr size_t kSlotHeaderBytes = 128;

inline constexpr size_t kLlLineBytes = 16;
inline constexpr size_t kLlDataBytes = 8;
inline constexpr size_t kLl128LineBytes = 128;
inline constexpr size_t kLl128DataBytes = 120;

struct LinkFormat {
  uint32_t slotBytes;
  uint32_t llFlagMask;

  TUTTI_HOST_DEVICE constexpr uint32_t slotStride() const { return kSlotHeaderBytes + slotBytes; }
  constexpr size_t fifoBytes() const { return size_t{kSlots} * slotStride(); }

  constexpr size_t payloadBytes(Protocol protocol) const {
    if (protocol == Protocol::ll) return slotBytes / kLlLineBytes * kLlDataBytes;
    return protocol == Protocol::ll128 ? slotBytes / kLl128LineBytes * kLl128DataBytes : slotBytes;
  }

  // The part of a slot that a message occupies.
  TUTTI_HOST_DEVICE static uint32_t wireBytes(Protocol protocol, uint32_t bytes) {
    if (protocol == Protocol::ll) return divideUp(bytes, kLlDataBytes) * kLlLineBytes;
    return protocol == Protocol::ll128 ? divideUp(bytes, kLl128DataBytes) * kLl128LineBytes : bytes;
  }

  // LL's flags wrap, and a line that no message has reached since would then seem full. So twice in each cycle of the
  // flags, the sender stamps every line of each slot, and not only the lines that it needs.
  TUTTI_HOST_DEVICE bool llStampsWholeSlot(uint64_t count) const {
    return count > llFlagMask / 2 && (count & llFlagMask / 2) < kSlots;
  }
};

// What an executor tells its proxy, in one word so that it arrives whole. Several links may share a proxied FIFO, and
// the *route* says which is meant.
struct ProxyRequest {
  uint64_t word;

  // From a sender, in place of the tail: slot number `count` holds `bytes`, with its header.
  TUTTI_HOST_DEVICE static ProxyRequest filled(uint32_t route, uint64_t count, uint32_t bytes) {
    return {(uint64_t{bytes} << 8 | (count & 0xff)) << kRouteBits | route};
  }
  bool saysFilled(uint64_t count) const { return (word >> kRouteBits & 0xff) == (count & 0xff); }
  uint32_t bytes() const { return word >> (kRouteBits + 8); }

  // From a receiver: it is going to read the slots up to number `count`.
  TUTTI_HOST_DEVICE static ProxyRequest wanted(uint32_t route, uint64_t count) { return {count << kRouteBits | route}; }
  // The word holds only the low bits of the count, so this takes the value that is nearest to a known one.
  uint64_t wantedCount(uint64_t near) const {
    return near + (static_cast<int64_t>(word - route() - (near << kRouteBits)) >> kRouteBits);
  }

  uint32_t route() const { return word & ((1U << kRouteBits) - 1); }

  static constexpr int kRouteBits = 24;
};

// One use of one slot, by the sender or the receiver.
struct SlotRef {
  std::byte* data;
  uint64_t flag;
  bool stampsWholeSlot;
  uint64_t awaited;   // The slot may be used once the peer's counter has reached this.
  uint64_t* counter;  // Where to tell the peer that the slot is done with, or null if the flags do that.
  uint64_t posted;    // The value to store there.

  TUTTI_HOST_DEVICE uint64_t* header() const { return reinterpret_cast<uint64_t*>(data - kSlotHeaderBytes); }
};

// One end of one FIFO, as addresses that the rank's executor can use. Counts start at 1, so that fresh memory holds no
// valid flag.
struct LinkEnd {
  std::byte* slots;
  uint64_t* peerCount;  // Polled: the head for a sender, the tail for a receiver.
  uint64_t* ownCount;   // Published, in the peer's memory.
  uint64_t* position;   // This end's count, kept between calls. A graph replay finds it here, not in an argument.
  uint64_t* requests;   // Null unless the peer is a proxy. A sender has one a slot, and a receiver uses the first.
  uint32_t route;
  int32_t peer;  // The rank at the other end, or kNoPeer between two lanes of one rank.

  static constexpr int32_t kNoPeer = -1;

  // The call tag includes the FIFO position, so a tag left from an earlier call cannot match. The two ends of a network
  // link have different positions, so there the tag is only the signature, and is read after the tail.
  TUTTI_HOST_DEVICE uint64_t callTag(uint64_t count, uint64_t signature) const {
    return requests != nullptr ? signature : signature + count;
  }

  TUTTI_HOST_DEVICE SlotRef sendSlot(uint64_t count, const LinkFormat& format, Protocol protocol,
                                     uint32_t bytes) const {
    SlotRef slot = receiveSlot(count, format, protocol);
    slot.awaited = count > kSlots ? count - kSlots : 0;
    if (requests != nullptr) {
      slot.counter = requests + count % kSlots;
      slot.posted = ProxyRequest::filled(route, count, kSlotHeaderBytes + LinkFormat::wireBytes(protocol, bytes)).word;
    } else if (protocol != Protocol::simple) {
      slot.counter = nullptr;
      slot.stampsWholeSlot = protocol == Protocol::ll && format.llStampsWholeSlot(count);
    }
    return slot;
  }

  TUTTI_HOST_DEVICE SlotRef receiveSlot(uint64_t count, const LinkFormat& format, Protocol protocol) const {
    const bool proxied = requests != nullptr;
    const uint64_t flag = proxied ? 1 : protocol == Protocol::ll ? count & format.llFlagMask : count;
    return {slots + (count % kSlots * format.slotStride() + kSlotHeaderBytes),
            flag,
            false,
            proxied || protocol == Protocol::simple ? count : 0,
            ownCount,
            count};
  }
};

}  // namespace tutti
