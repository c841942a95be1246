// The GPU's side of the protocol in exec/buffer_exchange.h. All threads of a block call each method together.
//
// A kernel whose peer has withdrawn stays on its stream until its own rank is stopped, like any whose peer has failed.
#pragma once

#include "exec/cuda/all_pairs/block.cuh"

namespace tutti {

class BufferSharing {
 public:
  enum class Answer { shared, refused, stopped };

  __device__ BufferSharing(const KernelContext& context, const Work& work, const PortThread& portThread)
      : context_(context), work_(work), portThread_(portThread) {}

  // Sends this rank's exchanges, and waits for the peers'. `exchange` is what this thread is to send. For each rank,
  // one thread passes what it has received to `useExchange`.
  template <class UseExchange>
  __device__ Answer open(BufferExchange exchange, bool shares, bool alive, UseExchange useExchange) const {
    if (portThread_.hasPort()) {
      const SlotRef slot = portThread_.nextSlot(0);
      portThread_.state().callTag = portThread_.callTagOf(slot);
      if (portThread_.sends()) alive = alive && portThread_.awaitCount(slot.awaited);
    }
    if (__syncthreads_or(!alive)) return Answer::stopped;
    shares = __syncthreads_and(shares) != 0;

    if (portThread_.hasPortTo()) {
      if (!shares) exchange.input = BufferExchange::kNotShared;
      // Relaxed: whatever wrote our buffers was an earlier kernel, and has been flushed to the whole system.
      storeLine(lineAt(kChecksumWord), packOf(exchange.checksumFor(callTag()), exchange.input));
      storeLine(lineAt(kOutputWord), packOf(exchange.output, exchange.scalar));
    }
    if (!awaitExchanges(exchange)) {
      giveUp();
      return Answer::stopped;
    }
    if (portThread_.peer() < context_.ranks && !portThread_.sends()) useExchange(exchange);
    const bool isRefused = !shares || (portThread_.hasPortFrom() && exchange.input == BufferExchange::kNotShared);
    if (__syncthreads_or(isRefused) == 0) return Answer::shared;
    release();
    return Answer::refused;
  }

  // Under pull: says that this rank's chunk is in its output, and waits until those of the peers are in theirs.
  __device__ bool awaitResults() const {
    if (portThread_.hasPortTo()) {
      // Release: the block's stores to our output come before the peers' loads from it.
      word(kProgressWord).store(position(), cuda::memory_order_release);
    }
    __syncwarp();
    const auto isReady = [&] { return word(kProgressWord).load(cuda::memory_order_acquire) == position(); };
    return goOnIf(!portThread_.hasPortFrom() || spinUntil(context_, isReady, portThread_.peer()));
  }

  // Gives the peers their buffers back, and waits until they have done the same.
  __device__ bool close() const {
    if (pushes()) {
      // Release: the block's loads from the peers' buffers, and its stores to them, come before the heads.
      if (portThread_.hasPortFrom()) cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_system);
    } else if (!goOnIf(!portThread_.hasPortFrom() || checkStillShared())) {
      return false;
    }
    release();
    __syncwarp();
    return goOnIf(!portThread_.hasPortTo() || portThread_.awaitCount(position()));
  }

 private:
  // The states of the claim word, which only rises. Under push both ends raise it by an atomic maximum, so each learns
  // whether the other came first, without a fence. Under pull only the owner writes it, by a store, since two GPUs may
  // have no atomics between them.
  enum Claim { claimed, withdrawn, dropped, kClaimStates };

  __device__ bool pushes() const { return work_.zeroCopy == ZeroCopyMode::push; }
  __device__ uint64_t position() const { return portThread_.port().position; }
  __device__ uint64_t callTag() const { return portThread_.state().callTag.word; }
  __device__ uint64_t claim(Claim state) const { return position() * kClaimStates + state; }
  __device__ uint64_t* addressOf(ExchangeWord index) const { return portThread_.state().callTag.at + index; }
  __device__ std::byte* lineAt(ExchangeWord index) const { return reinterpret_cast<std::byte*>(addressOf(index)); }
  __device__ cuda::atomic_ref<uint64_t, cuda::thread_scope_system> word(ExchangeWord index) const {
    return inSystem(*addressOf(index));
  }
  __device__ uint64_t raiseClaim(Claim state) const {
    return atomicMax(reinterpret_cast<unsigned long long*>(addressOf(kClaimWord)), claim(state));
  }

  // Returns false if this rank was stopped, which it waits for if a peer has withdrawn.
  __device__ bool awaitExchanges(BufferExchange& exchange) const {
    for (uint32_t spins = 1, since = 0;; ++spins) {
      bool isThere = true;
      bool isWithdrawn = false;
      if (portThread_.hasPortFrom()) {
        const uint64_t before = pushes() ? raiseClaim(claimed) : word(kClaimWord).load(cuda::memory_order_relaxed);
        const Pack second = loadLine(lineAt(kOutputWord));
        const Pack first = loadLineAcquiring(lineAt(kChecksumWord));
        exchange = {lowWord(first), highWord(first), lowWord(second), highWord(second)};
        isWithdrawn = before == claim(withdrawn);
        isThere = !isWithdrawn && exchange.checksum == exchange.checksumFor(callTag());
      }
      if (__syncthreads_and(isThere)) return true;
      if (spins % kSpinsPerStopCheck != 0) continue;
      if (__syncthreads_or(isWithdrawn || (!isThere && giveUpIfStopped(context_, since, portThread_.peer())))) {
        // Relaxed: the peers' buffers have not been touched.
        if (pushes() && portThread_.hasPortFrom()) raiseClaim(dropped);
        __syncthreads();
        if (isWithdrawn)
          spinUntil(
              context_, [] { return false; }, portThread_.peer());
        __syncthreads();
        return false;
      }
    }
  }

  // A peer that has withdrawn may have changed what was read from it, so then this waits for the stop.
  __device__ bool checkStillShared() const {
    // The block's loads from the peers' buffers come before this one, and before the heads.
    cuda::atomic_thread_fence(cuda::memory_order_acq_rel, cuda::thread_scope_system);
    const bool isShared = word(kClaimWord).load(cuda::memory_order_relaxed) != claim(withdrawn);
    return spinUntil(
        context_, [&] { return isShared; }, portThread_.peer());
  }

  __device__ void release() const {
    // Relaxed: the exchange has been read by now, and if the buffers were shared, the caller has fenced.
    if (portThread_.hasPortFrom())
      inSystem(*portThread_.port().end.ownCount).store(position(), cuda::memory_order_relaxed);
  }

  __device__ bool goOnIf(bool alive) const {
    if (__syncthreads_or(!alive) == 0) return true;
    giveUp();
    return false;
  }

  // Withdraws the buffers, which our caller may reuse once this kernel has ended.
  __device__ void giveUp() const {
    if (!portThread_.hasPortTo()) return;
    if (!pushes()) {
      word(kClaimWord).store(claim(withdrawn), cuda::memory_order_relaxed);
      // The peer can see that before it can see any later change to the buffers.
      cuda::atomic_thread_fence(cuda::memory_order_acq_rel, cuda::thread_scope_system);
    } else if (raiseClaim(withdrawn) == claim(claimed)) {
      // The peer's block is running. It either has all exchanges and waits for nothing more, or sees the withdrawal.
      while (portThread_.port().peerCount < position() &&
             word(kClaimWord).load(cuda::memory_order_relaxed) != claim(dropped))
        portThread_.refresh();
    }
  }

  const KernelContext& context_;
  const Work& work_;
  const PortThread& portThread_;
};

}  // namespace tutti
