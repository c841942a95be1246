// The size of a GPU channel's thread block, which decides how calls are sliced and so must be the same on all ranks.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.h"
#include "base/protocol.h"

namespace tutti {

inline constexpr int kWarpThreads = 32;
inline constexpr int kMaxBlockWarps = 16;
inline constexpr int kHelperWarps = 2;  // The dispatcher and the post warp.

// `threads` is the value of NCCL_NTHREADS.
constexpr int blockWarpsFor(int64_t threads) {
  return static_cast<int>(std::clamp<int64_t>(threads / kWarpThreads, kHelperWarps + 1, kMaxBlockWarps));
}

// Under LL a thread moves a word, so a chunk of a few words needs only some of a warp. The warp then moves several
// chunks of a range at once. This is the binary logarithm of their number.
TUTTI_HOST_DEVICE constexpr int chunksAtOnceShift(Protocol protocol, uint64_t chunkBytes) {
  if (protocol != Protocol::ll || chunkBytes > 64) return 0;
  return chunkBytes > 32 ? 2 : chunkBytes > 16 ? 3 : chunkBytes > 8 ? 4 : 5;
}

}  // namespace tutti
