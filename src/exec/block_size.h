// The size of a GPU channel's thread block, which decides how calls are sliced and so must be the same on all ranks.
#pragma once

#include <algorithm>
#include <cstdint>

namespace tutti {

inline constexpr int kWarpThreads = 32;
inline constexpr int kMaxBlockWarps = 16;
inline constexpr int kHelperWarps = 2;  // The dispatcher and the post warp.

// `threads` is the value of NCCL_NTHREADS.
constexpr int blockWarpsFor(int64_t threads) {
  return static_cast<int>(std::clamp<int64_t>(threads / kWarpThreads, kHelperWarps + 1, kMaxBlockWarps));
}

}  // namespace tutti
