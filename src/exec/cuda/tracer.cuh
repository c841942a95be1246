// How the kernels record what they do, for TUTTI_TRACE. The records go straight to the host's memory.
#pragma once

#include "exec/cuda/general/copy_op.cuh"

namespace tutti {

// One thread's hold on one of its block's tracks.
class TrackWriter {
 public:
  __device__ TrackWriter(const KernelContext& context, int track)
      : rings_(*context.trace), ring_(blockIdx.x * kTracksPerChannel + track), count_(rings_.counts[ring_]) {}

  __device__ void add(const TraceRecord& record) {
    rings_.at(ring_, count_) = record;
    rings_.counts[ring_] = ++count_;
  }

 private:
  TraceRings rings_;
  int ring_;
  uint32_t count_;
};

// The general kernel has instances with a LaneTracer. The others have this, which leaves no instruction behind.
struct NoTracer {
  __device__ NoTracer(const KernelContext&, int, bool) {}
  __device__ void beginWait() {}
  __device__ void endWait(uint32_t, const Work&, int, int, int, uint32_t) {}
  __device__ void endStep(uint32_t) {}
};

// A dispatcher records its waits, and leaves the record of each op's step for the post warp to finish.
class LaneTracer {
 public:
  __device__ LaneTracer(const KernelContext& context, int lane, bool dispatches)
      : writer_(context, 2 * lane + (dispatches ? 1 : 0)), lane_(lane) {}

  __device__ void beginWait() { since_ = nanoseconds(); }

  // Before the op is published, which also hands the record over. The last three are as thread `holder` has them.
  __device__ void endWait(uint32_t op, const Work& work, int holder, int step, int chunk, uint32_t bytes) {
    step = __shfl_sync(kWholeWarp, step, holder);
    chunk = __shfl_sync(kWholeWarp, chunk, holder);
    bytes = __shfl_sync(kWholeWarp, bytes, holder);
    if (threadInWarp() != 0) return;
    const uint64_t now = nanoseconds();
    const auto call = static_cast<uint32_t>(work.signature);
    if (now - since_ >= kShortestWait) writer_.add({since_, now, 0, Activity::wait, call, 0, 0});
    recordOf(op) = {now, 0, bytes, Activity::step, call, static_cast<uint16_t>(step), static_cast<uint16_t>(chunk)};
  }

  // Ops overlap, so a step is shown from the end of the one before.
  __device__ void endStep(uint32_t op) {
    if (threadInWarp() != 0) return;
    TraceRecord record = recordOf(op);
    if (record.begin < since_) record.begin = since_;
    record.end = since_ = nanoseconds();
    writer_.add(record);
  }

 private:
  // In nanoseconds. Merely to look at a counter takes nearly as long.
  static constexpr uint64_t kShortestWait = 1000;

  __device__ TraceRecord& recordOf(uint32_t op) const {
    __shared__ TraceRecord records[kMaxLanes][CopyOpQueue::kLength];
    return records[lane_][op % CopyOpQueue::kLength];
  }

  TrackWriter writer_;
  int lane_;
  uint64_t since_ = 0;
};

// The all-pairs kernels record each work as a block's first thread sees it. Nothing is kept in between, since they have
// no register to spare.
__device__ __forceinline__ void traceAllPairs(const KernelContext& context, const Work& work, bool begins) {
  if (context.trace == nullptr || threadIdx.x != 0) return;
  const TraceRings& rings = *context.trace;
  const int ring = (blockIdx.x + 1) * kTracksPerChannel - 1;
  TraceRecord& record = rings.at(ring, rings.counts[ring]);
  if (begins) {
    record = {nanoseconds(), 0, 0, Activity::direct, static_cast<uint32_t>(work.signature), 0, 0};
  } else {
    record.end = nanoseconds();
    ++rings.counts[ring];
  }
}

}  // namespace tutti
