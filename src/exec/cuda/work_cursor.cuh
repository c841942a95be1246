// How a block goes through its works, when a launch has many.
#pragma once

#include "exec/cuda/kernel.h"

namespace tutti {

// Copies the works into shared memory, several at a time, since a work list is a trip over PCIe away. Those among the
// arguments come whichever blocks they are for, so the caller asks each hasBlock().
class WorkCursor {
 public:
  // The most that a warp can take at once.
  static constexpr int kWorksPerWarp = 12;

  __device__ explicit WorkCursor(const ManyWorks& many) {
    const StoredWorks& list = many.list;
    const uint32_t first = list.firstOfBlock[blockIdx.x];
    next_ = list.works != nullptr ? list.works + first : many.works;
    left_ = static_cast<int>(list.works != nullptr ? list.firstOfBlock[blockIdx.x + 1] - first : many.count);
  }

  __device__ bool done() const { return left_ == 0; }

  // Whole warps call it together, each thread with its number among the `threads`, and synchronise before they read
  // `room`. Returns how many it took.
  __device__ int take(Work* room, int most, unsigned thread, unsigned threads) {
    const int count = min(left_, most);
    uint64_t words[kWordsPerThread];
#pragma unroll
    for (unsigned i = 0; i < kWordsPerThread; ++i) {
      const unsigned at = thread + i * threads;
      words[i] = at < count * kWords ? reinterpret_cast<const uint64_t*>(next_)[at] : 0;
    }
#pragma unroll
    for (unsigned i = 0; i < kWordsPerThread; ++i) {
      const unsigned at = thread + i * threads;
      if (at < count * kWords) reinterpret_cast<uint64_t*>(room)[at] = words[i];
    }
    next_ += count;
    left_ -= count;
    return count;
  }

 private:
  static constexpr unsigned kWords = sizeof(Work) / sizeof(uint64_t);
  static constexpr unsigned kWordsPerThread = divideUp(kWorksPerWarp * kWords, kWarpThreads);

  const Work* next_;
  int left_;
};

}  // namespace tutti
