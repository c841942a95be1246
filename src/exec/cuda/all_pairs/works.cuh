// How a block of an all-pairs kernel goes through the works of its launch.
//
// Under LL, a small call's time is nearly all latency. So neighbouring works in which the ranks have the same roles
// form a *bundle*: they lie side by side in one slot, and each is moved by a *team* of the block's warps, all at the
// same time. Bundles depend only on what all ranks know alike.
#pragma once

#include "exec/cuda/all_pairs/block.cuh"
#include "exec/cuda/work_cursor.cuh"

namespace tutti {

// A block holds this many works at a time, so that a warp can look at one in each thread.
inline constexpr int kWorksInBlock = kWarpThreads;
inline constexpr int kFewestWarpsForManyWorks = divideUp(kWorksInBlock, WorkCursor::kWorksPerWarp);

// The team of a work that is alone.
struct WholeBlock {
  __device__ static int place() { return warpFromLast(); }
  __device__ static int size() { return warpCount(); }
  __device__ static uint32_t slotOffset() { return 0; }
  __device__ static uint64_t otherSignatures() { return 0; }
};

class BundleTeam {
 public:
  // Forms a bundle of the first of the works whose bits are in `left`, and of as many after it as fit.
  __device__ BundleTeam(const Work* works, unsigned left, uint32_t slotBytes) {
    const int first = __ffs(static_cast<int>(left)) - 1;
    const bool isLeft = (left >> threadInWarp() & 1) != 0;
    const Work& seen = works[isLeft ? threadInWarp() : first];
    const int before = __popc(left & ((1U << threadInWarp()) - 1));
    // Each work has as much of the slot as the longest up to it. One that cannot join has more than all of it.
    const bool canJoin =
        seen.bundleKey != 0 && seen.bundleKey == works[first].bundleKey && seen.channelBytes <= seen.sliceBytes;
    uint32_t pitch = canJoin ? divideUp(seen.sliceBytes, rowBytes(Protocol::ll)) * Ll::kSlotRowBytes : slotBytes + 1;
#pragma unroll
    for (int distance = 1; distance < kWarpThreads; distance *= 2)
      pitch = max(pitch, __shfl_up_sync(kWholeWarp, pitch, distance));
    const bool isMember = isLeft && (before == 0 || (before < warpCount() && (before + 1) * pitch <= slotBytes));
    members_ = __ballot_sync(kWholeWarp, isMember);

    const int count = __popc(members_);
    place_ = smallQuotient(warpFromLast(), count);
    const int number = warpFromLast() - place_ * count;
    size_ = smallQuotient(warpCount() - 1 - number, count) + 1;
    slotOffset_ = number * __shfl_sync(kWholeWarp, pitch, kWarpThreads - 1 - __clz(static_cast<int>(members_)));
    work_ = __ffs(static_cast<int>(__ballot_sync(kWholeWarp, isMember && before == number))) - 1;
    otherSignatures_ = isMember && before != number ? seen.signature : 0;
#pragma unroll
    for (int distance = 1; distance < kWarpThreads; distance *= 2)
      otherSignatures_ += __shfl_xor_sync(kWholeWarp, otherSignatures_, distance);
  }

  __device__ unsigned members() const { return members_; }
  __device__ int work() const { return work_; }

  __device__ int place() const { return place_; }
  __device__ int size() const { return size_; }
  __device__ uint32_t slotOffset() const { return slotOffset_; }
  // The bundle's call tags are made from the sum of its works' signatures.
  __device__ uint64_t otherSignatures() const { return otherSignatures_; }

 private:
  unsigned members_;
  int work_;
  int place_;
  int size_;
  uint32_t slotOffset_;
  uint64_t otherSignatures_;
};

// The whole block calls run(work, team), for each work or each bundle in turn, until that returns false.
template <bool Bundles, class Run>
__device__ __forceinline__ bool forEachWork(const KernelContext& /*context*/, const OneWork& one, Run run) {
  return run(one.work, WholeBlock());
}

template <bool Bundles, class Run>
__device__ __forceinline__ bool forEachWork(const KernelContext& context, const ManyWorks& many, Run run) {
  auto* const works = reinterpret_cast<Work*>(portStates(context.ranks) + 2 * context.ranks);
  for (WorkCursor cursor(many); !cursor.done(); __syncthreads()) {
    const int count = cursor.take(works, kWorksInBlock, threadIdx.x, blockDim.x);
    __syncthreads();
    unsigned left = __ballot_sync(kWholeWarp, threadInWarp() < count && works[threadInWarp()].hasBlock(blockIdx.x));
    while (left != 0) {
      if constexpr (Bundles) {
        const BundleTeam team(works, left, context.format.slotBytes);
        left &= ~team.members();
        if (!run(works[team.work()], team)) return false;
      } else {
        if (!run(works[__ffs(static_cast<int>(left)) - 1], WholeBlock())) return false;
        left &= left - 1;
      }
    }
  }
  return true;
}

}  // namespace tutti
