// All-pairs under Simple, for large messages: in the peers' own buffers if they all share them, else through the slots.
#pragma once

#include "exec/cuda/all_pairs/kernels.cuh"
#include "exec/cuda/all_pairs/sweep.cuh"
#include "exec/cuda/all_pairs/works.cuh"
#include "exec/cuda/all_pairs/zero_copy.cuh"
#include "exec/cuda/tracer.cuh"

namespace tutti {

// Both ways are a series of *rounds*: the port threads fill in the pointers, and the block moves the data of three
// phases.
template <class Arithmetic, int Rows>
class AllPairsSimple {
 public:
  __device__ AllPairsSimple(const KernelContext& context, const Work& work)
      : context_(context),
        work_(work),
        range_(work),
        pointers_(context.ranks),
        inputShift_(shiftIn(work.inputOffsets)),
        outputShift_(shiftIn(work.outputOffsets)),
        portThread_(context, work),
        reduction_(withScalarLoaded(work.reduction)) {}

  // Returns false if the communicator was stopped.
  __device__ bool run(bool isOnlyWork) {
    const bool alive = portThread_.mayStart();
    if (work_.zeroCopy != ZeroCopyMode::none) {
      const Answer answer = shareBuffers(alive);
      if (answer == Answer::stopped) return false;
      isZeroCopy_ = answer == Answer::shared;
    } else if (__syncthreads_or(!alive)) {
      return false;
    }
    // Through the slots, a round scatters one slice, reduces the one before and gathers the one before that. So it ends
    // in one fence, and has the next round's data on its way.
    const uint64_t lags = work_.roles.gathers.count != 0 ? 2 : 1;
    // Zero copy takes one round, or two if results are pulled.
    const uint64_t end =
        isZeroCopy_ ? range_.begin + (pullsResults() ? work_.sliceBytes : 0) + 1 : range_.end + lags * work_.sliceBytes;
    for (uint64_t offset = range_.begin; offset < end; offset += work_.sliceBytes) {
      if (!isZeroCopy_ && __syncthreads_or(!openRound(offset))) return false;
      if (isZeroCopy_ && offset != range_.begin && !sharing().awaitResults()) return false;
      moveRound(offset);
      __syncthreads();
      if (!isZeroCopy_) closeRound();
    }
    // The block has heard from every peer if it had zero copy, and waits for nobody any more if it had not.
    if (isOnlyWork) admitNextKernel();
    if (isZeroCopy_ && !sharing().close()) return false;
    portThread_.close();
    return true;
  }

 private:
  using Answer = BufferSharing::Answer;
  enum Phase { scatter, reduce, gather };

  __device__ bool isOwnRank() const { return portThread_.peer() == context_.rank; }

  __device__ Slice sliceOf(Phase phase, uint64_t offset) const {
    return range_.sliceAt(work_, offset - static_cast<uint64_t>(phase) * work_.sliceBytes);
  }

  // ---- Zero copy.

  __device__ BufferSharing sharing() const { return {context_, work_, portThread_}; }
  __device__ bool pulls() const { return work_.zeroCopy == ZeroCopyMode::pull; }
  __device__ bool pullsResults() const { return pulls() && work_.gathersResults(); }

  // The word for the peer that this thread sends to, if any.
  __device__ uint64_t shiftIn(PeerOffsets offsets) const {
    return offsets != nullptr && static_cast<int>(threadIdx.x) < context_.ranks ? __ldcv(offsets + threadIdx.x) : 0;
  }

  __device__ Answer shareBuffers(bool alive) const {
    BufferExchange exchange{0, 0, 0, reduction_.scalar};
    bool shares = work_.inputOffsets != nullptr && work_.outputOffsets != nullptr;
    if (portThread_.hasPortTo() && shares) {
      shares = inputShift_ != 0 && outputShift_ != 0;
      exchange.input = reinterpret_cast<uint64_t>(work_.input) + inputShift_ - kMapped;
      exchange.output = reinterpret_cast<uint64_t>(work_.output) + outputShift_ - kMapped;
    }
    return sharing().open(exchange, shares, alive, [&](const BufferExchange& received) {
      pointAtBuffers(isOwnRank() ? BufferExchange{0, reinterpret_cast<uint64_t>(work_.input),
                                                  reinterpret_cast<uint64_t>(work_.output), reduction_.scalar}
                                 : received);
    });
  }

  // A rank works on its own chunk of every rank's buffers, except when it pulls a peer's result.
  __device__ void pointAtBuffers(const BufferExchange& exchange) const {
    const int peer = portThread_.peer();
    const auto chunkOf = [&](uint64_t buffer, bool isOneChunk, int chunk) {
      return reinterpret_cast<std::byte*>(buffer) + (isOneChunk ? 0 : chunk * work_.chunkBytes) + range_.begin;
    };
    std::byte* const input = chunkOf(exchange.input, work_.inputIsOneChunk, context_.rank);
    pointers_.ownEarly(work_) = {input, exchange.scalar};
    pointers_.destinations()[peer] =
        pointers_.scatters()[peer] = {chunkOf(exchange.output, work_.outputIsOneChunk, context_.rank), 0};
    if (!pulls()) return;
    const uint64_t results =
        work_.isOnlySource(context_.rank) ? reinterpret_cast<uint64_t>(work_.input) : exchange.output;
    pointers_.gathers()[peer] = {work_.gathersResults() ? chunkOf(results, false, peer) : input, 0};
  }

  // ---- Through the slots.

  // A contribution is received a round after it is sent, and a result a round later again. But AlltoAll's blocks are
  // scattered and gathered with nothing between, which only makes them wait a round longer.
  __device__ bool openRound(uint64_t offset) {
    const Slice early = sliceOf(portThread_.sends() ? scatter : reduce, offset);
    const Slice late = sliceOf(portThread_.sends() ? reduce : gather, offset);
    if (isOwnRank()) {
      (portThread_.sends() ? pointers_.ownLate() : pointers_.ownEarly(work_)) = {
          portThread_.sends() ? late.output(work_, context_.rank) : early.input(work_, context_.rank),
          reduction_.scalar};
    }
    if (!portThread_.hasPort()) return true;
    bool alive = true;
    const auto take = [&](FlagWrite& posted, DataPtr& pointer, bool isUsed, const Slice& slice, int owner) {
      posted.at = nullptr;
      if (!isUsed || slice.length == 0) return;
      const SlotRef slot = portThread_.nextSlot(slice.bytes(work_, owner));
      pointer = {slot.data, 0};
      posted = {slot.counter, slot.posted};
      alive = alive && awaitSlot(slot);
    };
    take(portThread_.state().posts[0], pointers_.ownEarly(work_), portThread_.isUsedEarly(), early, portThread_.peer());
    take(portThread_.state().posts[1], pointers_.ownLate(), portThread_.isUsedLate(), late, context_.rank);
    return alive;
  }

  __device__ bool awaitSlot(const SlotRef& slot) {
    const LinkEnd& end = portThread_.port().end;
    // Relaxed: it is a request, and orders no other memory.
    if (!portThread_.sends() && end.requests != nullptr)
      inSystem(*end.requests)
          .store(ProxyRequest::wanted(end.route, portThread_.port().position).word, cuda::memory_order_relaxed);
    if (!portThread_.awaitCount(slot.awaited)) return false;
    FlagWrite& callTag = portThread_.state().callTag;
    if (callTag.at != nullptr) return true;
    callTag = portThread_.callTagOf(slot);
    if (portThread_.sends()) inSystem(*callTag.at).store(callTag.word, cuda::memory_order_relaxed);
    return portThread_.sends() || portThread_.awaitCallTag(callTag);
  }

  __device__ void closeRound() const {
    if (!portThread_.hasPort()) return;
    const FlagWrite(&posts)[2] = portThread_.state().posts;
    if (posts[0].at == nullptr && posts[1].at == nullptr) return;
    // Release: the block's stores to the slots come before the tails and proxy requests. A head needs none, as in the
    // post warp.
    if (portThread_.sends()) cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_system);
    for (const FlagWrite& each : posts) {
      if (each.at != nullptr) inSystem(*each.at).store(each.word, cuda::memory_order_relaxed);
    }
  }

  // ---- The data.

  // A round has a route for each rank that it scatters to, then for each that it gathers from, and last one to reduce.
  // They all go through one loop so that sweep() is compiled once.
  __device__ void moveRound(uint64_t offset) const {
    const AllPairsRoles& roles = work_.roles;
    // With zero copy, reducing reads the peers' inputs. Under push it also writes their outputs, so only AlltoAll has
    // anything left to copy.
    const bool isFirst = offset == range_.begin;
    const int scatters = !isZeroCopy_ || (!pulls() && roles.isAllToAll()) ? roles.scatters.count : 0;
    const int copies = scatters + (!isZeroCopy_ || (pulls() && isFirst != pullsResults()) ? roles.gathers.count : 0);
    // Slices are short, so the warps split into teams that take the copies in turn. All of them then reduce.
    const int teamWarps = isZeroCopy_ ? warpCount() : max(1, warpCount() / max(1, copies));
    const int teams = warpCount() / teamWarps;
    const int team = warpFromLast() / teamWarps;
    const auto after = [&](int number) { return number < copies ? min(number + teams, copies) : number + 1; };
#pragma unroll 1
    for (int number = team < teams ? min(team, copies) : copies; number <= copies; number = after(number)) {
      Phase phase = reduce;
      int owner = context_.rank;
      TileShare share{warpFromLast(), warpCount()};
      if (number < copies) {
        phase = number < scatters ? scatter : gather;
        // Each rank starts with itself, so that they do not all turn to the same peer at once.
        const RankRange owners = phase == scatter ? roles.scatters : roles.gathers;
        owner = owners.first + ((phase == scatter ? number : number - scatters) + context_.rank) % owners.count;
        share = {warpFromLast() % teamWarps, teamWarps};
      }
      if (phase == reduce ? roles.sources.count == 0 || (isZeroCopy_ && !isFirst) : owner == context_.rank) continue;
      const Slice slice = isZeroCopy_ ? Slice{range_.begin, 0} : sliceOf(phase, offset);
      const uint64_t bytes = isZeroCopy_ ? zeroCopyBytes(owner) : slice.bytes(work_, owner);
      if (bytes == 0) continue;
      const CopyRoute route = routeOf(phase, owner, slice);
      if (Arithmetic::kAdds && (route.sourceCount > 1 || route.scaled.count != 0)) {
        sweep<Arithmetic, Rows>(route, reduction_, bytes, share);
      } else {
        sweep<Copy, 2 * Rows>(route, reduction_, bytes, share);
      }
    }
  }

  __device__ uint64_t zeroCopyBytes(int owner) const {
    const uint64_t start = owner * work_.chunkBytes + range_.begin;
    return start >= work_.totalBytes ? 0 : min(range_.end - range_.begin, work_.totalBytes - start);
  }

  __device__ CopyRoute routeOf(Phase phase, int owner, const Slice& slice) const {
    const bool scales = reduction_.scaling != Scaling::none;
    const RankRange sources = work_.roles.sources;
    const RankRange destinations = isZeroCopy_ && pulls() ? RankRange{context_.rank, 1} : work_.roles.destinations;
    if (phase == reduce) {
      // What comes through a slot was scaled by its sender.
      const RankRange scaled =
          isZeroCopy_ ? RankRange{0, sources.count} : RankRange{work_.placeInSum(context_.rank) - sources.first, 1};
      return {pointers_.sources() + sources.first, pointers_.destinations() + destinations.first, sources.count,
              destinations.count, scales ? scaled : RankRange{}};
    }
    __shared__ DataPtr ownPointers[kMaxBlockWarps];
    DataPtr& own = ownPointers[threadIdx.x / kWarpThreads];
    __syncwarp();
    if (threadInWarp() == 0)
      own = {phase == scatter ? slice.input(work_, owner) : slice.output(work_, owner), reduction_.scalar};
    __syncwarp();
    return phase == scatter ? CopyRoute{&own, pointers_.scatters() + owner, 1, 1, {0, scales ? 1 : 0}}
                            : CopyRoute{pointers_.gathers() + owner, &own, 1, 1, {}};
  }

  const KernelContext& context_;
  const Work& work_;
  ChannelRange range_;
  DataPtrTable pointers_;
  // Declared before the port thread, so that their loads and that of its port are on their way together.
  uint64_t inputShift_;
  uint64_t outputShift_;
  PortThread portThread_;
  Reduction reduction_;
  bool isZeroCopy_ = false;
};

template <class Works, class Arithmetic, int BlocksPerMultiprocessor, int Rows = 4 / BlocksPerMultiprocessor>
__global__ void __launch_bounds__(kMaxBlockWarps* kWarpThreads, BlocksPerMultiprocessor)
    runAllPairsSimple(const __grid_constant__ Arguments<Works> arguments) {
  const KernelContext& context = arguments.context;
  awaitEarlierKernels();
  if (threadIdx.x == 0) logStart(context, arguments.start);
  const bool finishedAll = forEachWork<false>(context, arguments.works, [&](const Work& work, WholeBlock) {
    traceAllPairs(context, work, true);
    const bool finished = AllPairsSimple<Arithmetic, Rows>(context, work).run(std::is_same_v<Works, OneWork>);
    traceAllPairs(context, work, false);
    return finished;
  });
  if (finishedAll && threadIdx.x < kWarpThreads) advanceCallCount(context);
}

template <class Works, int Blocks>
Kernel<Works> simpleKernel(ArithmeticKind kind) {
  constexpr Kernel<Works> kKernels[] = {runAllPairsSimple<Works, Copy, Blocks>,
                                        runAllPairsSimple<Works, FloatSum, Blocks>,
                                        runAllPairsSimple<Works, BfloatSum, Blocks>,
                                        runAllPairsSimple<Works, HalfSum, Blocks>,
                                        runAllPairsSimple<Works, AnySum, Blocks, 2 / Blocks>,
                                        runAllPairsSimple<Works, AnyFold, Blocks>};
  return kKernels[kind];
}

}  // namespace tutti
