// One call that moves data, with its arguments checked.
#pragma once

#include <nccl.h>

#include "algo/collective.h"
#include "exec/reduction.h"

namespace tutti {

// A set of algorithms and protocols, with a bit for each pair. See plan/selection.h.
using Selection = uint64_t;

// What a call's config or a tuner plugin asks of its plan. Zero leaves a choice to the planner.
struct CallConstraints {
  Selection selection = 0;
  uint8_t leastChannels = 0;
  uint8_t mostChannels = 0;
  bool isForced = false;  // A selection that cannot run is then an error.

  bool isEmpty() const { return *this == CallConstraints(); }
  uint64_t digest() const {
    return scramble(selection) + (mostChannels << 9 | leastChannels << 1 | (isForced ? 1 : 0));
  }
  bool operator==(const CallConstraints&) const = default;
};

// Why a collective runs otherwise than it would alone. It is the lowest two bits of the call's layout.
enum class LayoutCause : uint32_t { none, groupOrWindows, tuner, config };
constexpr LayoutCause causeOf(uint32_t layout) { return static_cast<LayoutCause>(layout & 3); }

struct Call {
  Collective collective;
  const std::byte* input;
  std::byte* output;
  size_t blockBytes;
  Reduction reduction;
  int root;  // For Send and Recv, the peer. Zero where there is neither.
  cudaStream_t stream;
  // As the caller gave them. Any operator that the user created is ncclNumOps here, since its number differs by rank.
  ncclDataType_t type;
  ncclRedOp_t op;
  // Set for a collective when it is issued, and inherited by the transfers that it may be made of.
  uint64_t context = 0;
  // Zero for a collective that runs as it would alone and on unregistered buffers. Otherwise a digest of how it runs,
  // on which the ranks must agree too.
  uint32_t layout = 0;
  CallConstraints constraints;
  cudaEvent_t launchEvent = nullptr;  // To be recorded once its kernel has started.

  bool isEmpty() const { return blockBytes == 0; }
  bool isTransfer() const { return collective == Collective::send || collective == Collective::recv; }

  // A digest of all that the ranks of this call must agree on. For a Send and its Recv, that is only the size.
  uint64_t arguments() const {
    if (isTransfer()) return scramble(blockBytes);
    const uint64_t rest = static_cast<uint64_t>(root) << 24 | op << 16 | type << 8 | (static_cast<int>(collective) + 1);
    return scramble(scramble(blockBytes) + rest);
  }
  // What the call tags of its slots are made from.
  uint64_t signature() const { return arguments() + context + layout; }
};

}  // namespace tutti
