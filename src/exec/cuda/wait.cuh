// Atomic access at the two scopes that the kernels use, and spin loops that an abort can end.
#pragma once

#include <cuda/atomic>

#include "exec/cuda/kernel.h"

namespace tutti {

inline constexpr unsigned kWholeWarp = 0xffffffff;

__device__ __forceinline__ int threadInWarp() { return static_cast<int>(threadIdx.x % kWarpThreads); }

template <class T>
__device__ __forceinline__ auto inBlock(T& value) {
  return cuda::atomic_ref<T, cuda::thread_scope_block>(value);
}

// For memory that another GPU or the CPU may touch.
template <class T>
__device__ __forceinline__ auto inSystem(T& value) {
  return cuda::atomic_ref<T, cuda::thread_scope_system>(value);
}

__device__ __forceinline__ bool isAbandoned(const KernelContext& context) {
  return inSystem(context.state->abandoned).load(cuda::memory_order_relaxed) != 0;
}

__device__ __forceinline__ uint64_t nanoseconds() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Reading host memory is slow, so a spin on a peer checks for a stop only now and then.
inline constexpr uint32_t kSpinsPerStopCheck = 512;

// Says whether the host has asked the kernels to stop. It also reports a long wait to the health monitor.
// `since` starts as 0, and is kept from one check of a wait to the next. `peer` is whom the thread waits for, if known.
__device__ __forceinline__ bool giveUpIfStopped(const KernelContext& context, uint32_t& since, int peer) {
  constexpr int32_t kLongWait = 100;
  const auto now = static_cast<uint32_t>(nanoseconds() >> 20);  // In units of 1 + 1/21 ms.
  if (since == 0) since = now;
  if (const auto waited = static_cast<int32_t>(now - since); waited >= kLongWait) {
    if (peer != LinkEnd::kNoPeer) *static_cast<volatile uint8_t*>(&context.status->awaits(peer)) = 1;
    *static_cast<volatile uint64_t*>(&context.status->kernelWait) =
        uint64_t{context.batch} << 32 | (waited + waited / 21);
  }
  if (*static_cast<const volatile uint32_t*>(context.stopRequested) == 0) return false;
  inSystem(context.state->abandoned).store(1, cuda::memory_order_relaxed);
  return true;
}

// One thread's spin. Returns false if it was stopped first.
template <class Condition>
__device__ __forceinline__ bool spinUntil(const KernelContext& context, Condition condition,
                                          int peer = LinkEnd::kNoPeer) {
  for (uint32_t spins = 1, since = 0; !condition(); ++spins) {
    if (spins % kSpinsPerStopCheck == 0 && giveUpIfStopped(context, since, peer)) return false;
  }
  return true;
}

// Accompanies the spin of a whole warp, which calls it together and gets one answer.
class StopWatcher {
 public:
  __device__ explicit StopWatcher(const KernelContext& context) : context_(context) {}

  // `peer` points to the rank for which the thread waits, if any. It is read only now and then.
  __device__ bool shouldGiveUp(const int32_t* peer) {
    return ++spins_ % kSpinsPerStopCheck == 0 &&
           __any_sync(kWholeWarp, giveUpIfStopped(context_, since_, peer != nullptr ? *peer : LinkEnd::kNoPeer));
  }

 private:
  const KernelContext& context_;
  uint32_t spins_ = 0;
  uint32_t since_ = 0;
};

}  // namespace tutti
