// Numbers the collectives in the order in which the GPU runs them, which the host does not know once there are graphs.
//
// The number goes into the call tags, so data that was sent for one collective is never taken for that of an equal but
// later one. A work's signature has its number within the batch, and the kernel adds the count of all earlier batches.
// Blocks do not wait for each other, so each reads a copy of that count which no other block of its launch changes.
#pragma once

#include "exec/cuda/wait.cuh"

namespace tutti {

__device__ __forceinline__ uint32_t loadCallCount(const KernelContext& context) {
  return __ldcg(&context.state->collectives[blockIdx.x]);
}

__device__ __forceinline__ uint64_t signatureOf(const Work& work, uint32_t callCount) {
  return work.signature + (work.kind == CallKind::transfer ? 0 : signatureTerm(callCount));
}

// One warp of each block calls it, once the block has read its copy. It also serves the blocks that this launch lacks.
__device__ __forceinline__ void advanceCallCount(const KernelContext& context) {
  static_assert(kMaxChannels == 2 * kWarpThreads);
  if (context.collectives == 0) return;
  const unsigned copy = blockIdx.x + threadInWarp() * gridDim.x;
  for (const unsigned each : {copy, copy + kWarpThreads * gridDim.x}) {
    if (each < kMaxChannels) atomicAdd(&context.state->collectives[each], context.collectives);
  }
}

// One thread of each block calls it, before the block can wait for a peer.
__device__ __forceinline__ void logStart(const KernelContext& context, StartId start) {
  if (start == kNoStart || blockIdx.x != 0) return;
  const uint32_t number = atomicAdd(&context.state->starts, 1) + 1;
  // Relaxed: the word says everything by itself.
  inSystem(context.status->starts[number % ExecutorStatus::kStartsKept])
      .store(uint64_t{number} << 32 | start, cuda::memory_order_relaxed);
}

}  // namespace tutti
