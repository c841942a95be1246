// The protocol of zero copy, for the CPU and the GPU alike. tests/model/zero_copy.pml checks it.
//
// A call that may be zero copy opens with a *buffer exchange*: each rank tells every peer where its buffers are, in the
// header of a slot of the Simple FIFO that holds nothing else and needs no tail. If all ranks of a channel share their
// buffers, the call runs in those. Otherwise the data goes through the slots that follow. A rank *releases* a peer's
// slot when it has finished with that peer's buffers, and its call succeeds once its own slots are all released.
//
// A rank that is stopped before then *withdraws* its buffers, and its caller may reuse them at once. Two things must
// then hold, however long a peer is frozen: no peer writes to them, and no peer that read them reports success.
#pragma once

#include <cstdint>

#include "base/arithmetic.h"

namespace tutti {

enum class ZeroCopyMode : uint8_t {
  none,
  // A rank writes only its own output. It reduces its chunk there, says so, and then fetches the other chunks from the
  // peers. Before it releases their slots, it checks that none has withdrawn. So a withdrawal need wait for nobody.
  pull,
  // A rank writes its chunk to every output, which saves a pass. It *claims* the peers' buffers first, and a withdrawal
  // waits for the claims to end, with no time limit. That is for the ranks of one process on one device, where no rank
  // can be frozen or killed alone.
  push,
};

// The words of the slot's header, which is in the receiver's memory.
enum ExchangeWord {
  kChecksumWord,
  kInputWord,
  kOutputWord,
  kScalarWord,
  kClaimWord,     // Where the receiver says that it uses the sender's buffers.
  kProgressWord,  // Where a sender that pulls says that its chunk, or a part of that, is in its output.
};

struct alignas(16) BufferExchange {
  static constexpr uint64_t kNotShared = ~uint64_t{0};

  uint64_t checksum;  // Of the other words and the call tag, so they need no fence and may arrive in any order.
  uint64_t input;     // The addresses at which the receiver sees the sender's buffers, or kNotShared.
  uint64_t output;
  uint64_t scalar;  // What the sender's input is to be multiplied by, if the reduction scales.

  TUTTI_HOST_DEVICE uint64_t checksumFor(uint64_t callTag) const {
    return callTag + input * 0x9e3779b97f4a7c15 + output * 0xd6e8feb86659fd93 + scalar * 0xa0761d6478bd642f;
  }
};

}  // namespace tutti
