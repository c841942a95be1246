// How a block goes through its works, when a launch has many.
#pragma once

#include "exec/cuda/kernel.h"

namespace tutti {

// Copies one work after another into shared memory, a word a thread. A work list is a trip over PCIe away, so each work
// is fetched while the one before it runs.
class WorkCursor {
 public:
  // `thread` numbers the threads that use it together, which are at least a warp.
  __device__ WorkCursor(const ManyWorks& works, unsigned thread)
      : works_(works), thread_(thread), left_(works.index.ofBlock[blockIdx.x]) {
    fetch();
  }

  __device__ bool done() const { return isDone_; }

  // The threads must synchronise before they read `work`.
  __device__ void take(Work& work) {
    if (thread_ < kWords) reinterpret_cast<uint64_t*>(&work)[thread_] = word_;
    fetch();
  }

 private:
  static constexpr unsigned kWords = sizeof(Work) / sizeof(uint64_t);
  static_assert(kWords <= kWarpThreads && ManyWorks::kMostInline <= 32);

  __device__ void fetch() {
    const WorkIndex& index = works_.index;
    isDone_ = left_ == (index.list != nullptr ? index.ofBlock[blockIdx.x + 1] : 0);
    if (isDone_) return;
    if (index.list != nullptr) {
      // Past the caches, since the host reuses this memory.
      if (thread_ < kWords) word_ = __ldcv(reinterpret_cast<const uint64_t*>(index.list + left_) + thread_);
      ++left_;
    } else {
      const Work& lowest = works_.works[__ffs(static_cast<int>(left_)) - 1];
      if (thread_ < kWords) word_ = reinterpret_cast<const uint64_t*>(&lowest)[thread_];
      left_ &= left_ - 1;
    }
  }

  const ManyWorks& works_;
  unsigned thread_;
  uint32_t left_;  // The next place in the list, or the bits of the works that are left.
  uint64_t word_ = 0;
  bool isDone_ = false;
};

// The whole block calls run(work) for each of its works, until that returns false.
template <class Run>
__device__ __forceinline__ bool forEachWork(const OneWork& one, Run run) {
  return run(one.work);
}

template <class Run>
__device__ __forceinline__ bool forEachWork(const ManyWorks& many, Run run) {
  // There are two, because some threads may still be reading the last work when the first warp takes the next.
  __shared__ Work works[2];
  int turn = 0;
  for (WorkCursor cursor(many, threadIdx.x); !cursor.done(); turn ^= 1) {
    cursor.take(works[turn]);
    __syncthreads();
    if (!run(works[turn])) return false;
  }
  return true;
}

}  // namespace tutti
