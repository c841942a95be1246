// The warp that tells the peers what the movers have finished. Thread i looks after operand i of each op.
#pragma once

#include "exec/cuda/general/copy_op.cuh"

namespace tutti {

// Acquire: the movers' loads and stores for the op come before whatever we publish.
__device__ __forceinline__ bool isMoved(CopyOp& op) {
  return __all_sync(kWholeWarp, inBlock(op.moversLeft).load(cuda::memory_order_acquire) == 0);
}

__device__ __forceinline__ void postCounters(const CopyOp& op) {
  if (threadInWarp() < op.head.operandCount) {
    const Operand& operand = op.operands[threadInWarp()];
    // Relaxed: a tail follows the caller's fence. A head needs none on any link, because all that it must follow is
    // the loads from the slot, and those have returned: the movers have stored the values.
    if (operand.counter != nullptr) inSystem(*operand.counter).store(operand.posted, cuda::memory_order_relaxed);
  }
  // Another thread may hold the same counter in the next op.
  __syncwarp();
}

template <class Tracer>
__device__ __forceinline__ void runPostWarp(CopyOpQueue& queue, Tracer tracer) {
  for (uint32_t first = 0; queue.await(first).head.bytes != 0;) {
    while (!isMoved(queue.at(first))) {
    }
    // A fence takes longer than an op, so one serves for all the ops that are finished by now.
    bool needsFence = queue.at(first).head.needsFence;
    uint32_t end = first + 1;
    for (; __all_sync(kWholeWarp, queue.isIssued(end)) && queue.at(end).head.bytes != 0 && isMoved(queue.at(end));
         ++end) {
      needsFence |= queue.at(end).head.needsFence;
    }
    // Release, to every GPU, CPU and NIC: the movers' stores to the slots come before the tails and proxy requests.
    if (needsFence) cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_system);

    const bool abandoned = __any_sync(kWholeWarp, inBlock(queue.abandoned).load(cuda::memory_order_relaxed) != 0);
    for (; first != end; ++first) {
      if (!abandoned) postCounters(queue.at(first));
      tracer.endStep(first);
    }
    // Release: we have finished reading these ops.
    if (threadInWarp() == 0) inBlock(queue.retired).store(end, cuda::memory_order_release);
  }
}

}  // namespace tutti
