// Direct under Simple, for large messages: in the peers' own buffers if they all lend them, else through the slots.
#pragma once

#include "exec/cuda/protocols.cuh"
#include "exec/cuda/sweep.cuh"

namespace tutti {

// Both ways are a series of *rounds*: the keepers fill in the taps, and the block moves the data of three phases.
template <class Arithmetic, int Rows>
class DirectSimple {
 public:
  __device__ DirectSimple(const KernelContext& context, const Work& work)
      : context_(context),
        work_(work),
        range_(work),
        taps_(context.ranks),
        inputShift_(shiftIn(work.inputView)),
        outputShift_(shiftIn(work.outputView)),
        keeper_(context, work),
        reduction_(withScalarLoaded(work.reduction)) {}

  __device__ void run() {
    const bool alive = keeper_.mayStart();
    if (work_.greets) {
      const Answer answer = greet(alive);
      if (answer == Answer::stopped) return;
      isLent_ = answer == Answer::lent;
      if (!isLent_) release();
    } else if (__syncthreads_or(!alive)) {
      return;
    }
    // Through the slots, a round gives one slice, combines the one before and collects the one before that. So it ends
    // in one fence, and has the next round's data on its way.
    const uint64_t lags = work_.roles.collects.count != 0 ? 2 : 1;
    const uint64_t end = isLent_ ? range_.begin + 1 : range_.end + lags * work_.sliceBytes;
    for (uint64_t offset = range_.begin; offset < end; offset += work_.sliceBytes) {
      if (!isLent_ && __syncthreads_or(!openRound(offset))) return;
      moveRound(offset);
      __syncthreads();
      if (!isLent_) closeRound();
    }
    if (isLent_ && !giveBack()) return;
    keeper_.close();
  }

 private:
  enum class Answer { lent, refused, stopped };
  enum Phase { give, combine, collect };

  __device__ bool keepsSelf() const { return keeper_.peer() == context_.rank; }

  __device__ Slice sliceOf(Phase phase, uint64_t offset) const {
    return range_.sliceAt(work_, offset - static_cast<uint64_t>(phase) * work_.sliceBytes);
  }

  // ---- Zero copy. See Greeting.

  // The word for the peer that this thread sends to, if any.
  __device__ uint64_t shiftIn(View view) const {
    return view != nullptr && static_cast<int>(threadIdx.x) < context_.ranks ? __ldcv(view + threadIdx.x) : 0;
  }

  __device__ std::byte* greetingAt() const { return reinterpret_cast<std::byte*>(keeper_.post().label.at); }

  __device__ Answer greet(bool alive) {
    Greeting greeting{0, 0, 0, reduction_.scalar};
    bool lends = work_.inputView != nullptr && work_.outputView != nullptr;
    if (keeper_.hasPortTo() && lends) {
      lends = inputShift_ != 0 && outputShift_ != 0;
      greeting.input = reinterpret_cast<uint64_t>(work_.input) + inputShift_ - kSeen;
      greeting.output = reinterpret_cast<uint64_t>(work_.output) + outputShift_ - kSeen;
    }
    if (keeper_.hasPort()) {
      const Turn turn = keeper_.takeTurn(0);
      keeper_.post().label = keeper_.labelOf(turn);
      if (keeper_.sends()) alive = alive && keeper_.awaitCount(turn.awaited);
    }
    if (__syncthreads_or(!alive)) return Answer::stopped;
    lends = __syncthreads_and(lends) != 0;

    if (keeper_.hasPortTo()) {
      if (!lends) greeting.input = Greeting::kNotLent;
      // Relaxed: whatever wrote our buffers was an earlier kernel, and has been flushed to the whole system.
      storeLine(greetingAt(), packOf(greeting.sealFor(keeper_.post().label.word), greeting.input));
      storeLine(greetingAt() + sizeof(Pack), packOf(greeting.output, greeting.scalar));
    }
    if (!awaitGreetings(greeting)) {
      withdraw();
      return Answer::stopped;
    }
    if (keeper_.peer() < context_.ranks && !keeper_.sends()) {
      if (keepsSelf())
        greeting = {0, reinterpret_cast<uint64_t>(work_.input), reinterpret_cast<uint64_t>(work_.output),
                    reduction_.scalar};
      tapBuffers(greeting);
      lends = lends && greeting.input != Greeting::kNotLent;
    }
    return __syncthreads_and(lends) ? Answer::lent : Answer::refused;
  }

  // All are read afresh until they are all there, so that none has been withdrawn for long.
  __device__ bool awaitGreetings(Greeting& greeting) const {
    for (uint32_t spins = 1, since = 0;; ++spins) {
      bool isThere = true;
      if (keeper_.hasPortFrom()) {
        const Pack second = loadLine(greetingAt() + sizeof(Pack));
        const Pack first = loadLineAcquiring(greetingAt());
        greeting = {lowWord(first), highWord(first), lowWord(second), highWord(second)};
        isThere = greeting.seal == greeting.sealFor(keeper_.post().label.word);
      }
      if (__syncthreads_and(isThere)) return true;
      if (spins % kSpinsPerLook == 0 && __syncthreads_or(threadIdx.x == 0 && giveUpIfStopped(context_, since)))
        return false;
    }
  }

  // A rank works on its own chunk of every rank's buffers. In AlltoAll, that of the output is all that it needs.
  __device__ void tapBuffers(const Greeting& greeting) const {
    const uint64_t place = context_.rank * work_.chunkBytes;
    const int peer = keeper_.peer();
    std::byte* const output =
        reinterpret_cast<std::byte*>(greeting.output) + (work_.outputIsOneChunk ? 0 : place) + range_.begin;
    taps_.sources()[peer] = {
        reinterpret_cast<std::byte*>(greeting.input) + (work_.inputIsOneChunk ? 0 : place) + range_.begin,
        greeting.scalar};
    taps_.destinations()[peer] = taps_.gives()[peer] = {output, 0};
  }

  __device__ void release() const {
    // Relaxed: a refused greeting has been read, and a lent one's release follows a fence.
    if (keeper_.hasPortFrom())
      inSystem(*keeper_.port().end.ownCount).store(keeper_.port().position, cuda::memory_order_relaxed);
  }

  __device__ bool giveBack() {
    admitNextKernel();
    // Release: the block's stores to the peers' outputs, and its loads from their inputs, come before the heads.
    bool alive = true;
    if (keeper_.hasPortFrom()) {
      const uint64_t seal = inSystem(*keeper_.post().label.at).load(cuda::memory_order_relaxed);
      cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_system);
      // A peer that has withdrawn may have reused its buffers under us, so this call must never seem to have worked.
      alive = spinUntil(context_, [&] { return seal != 0; });
    }
    release();
    __syncwarp();
    if (keeper_.hasPortTo()) alive = keeper_.awaitCount(keeper_.port().position);
    if (!__syncthreads_or(!alive)) return true;
    withdraw();
    return false;
  }

  // Our caller may free the buffers once this kernel ends. A peer that starts later must not touch them, and one that
  // has started gets the time to finish, at 10 GB/s. It may be dead, so we cannot simply wait.
  __device__ void withdraw() {
    if (!keeper_.hasPortTo()) return;
    inSystem(*keeper_.post().label.at).store(0, cuda::memory_order_relaxed);
    const uint64_t deadline = nanoseconds() + min(10'000'000 + work_.totalBytes / 10, uint64_t{400'000'000});
    while (keeper_.port().peerCount < keeper_.port().position && nanoseconds() < deadline) keeper_.refresh();
  }

  // ---- Through the slots.

  // A contribution is received a round after it is sent, and a result a round later again. But AlltoAll's blocks are
  // given and collected with nothing between, which only makes them wait a round longer.
  __device__ bool openRound(uint64_t offset) {
    const Slice early = sliceOf(keeper_.sends() ? give : combine, offset);
    const Slice late = sliceOf(keeper_.sends() ? combine : collect, offset);
    if (keepsSelf()) {
      (keeper_.sends() ? taps_.keeperLate() : taps_.keeperEarly()) = {
          keeper_.sends() ? late.output(work_, context_.rank) : early.input(work_, context_.rank), reduction_.scalar};
    }
    if (!keeper_.hasPort()) return true;
    bool alive = true;
    const auto take = [&](Signal& announcement, Tap& tap, bool isUsed, const Slice& slice, int owner) {
      announcement.at = nullptr;
      if (!isUsed || slice.length == 0) return;
      const Turn turn = keeper_.takeTurn(slice.bytes(work_, owner));
      tap = {turn.slot, 0};
      announcement = {turn.counter, turn.announcement};
      alive = alive && awaitTurn(turn);
    };
    take(keeper_.post().announcements[0], taps_.keeperEarly(), keeper_.isUsedEarly(), early, keeper_.peer());
    take(keeper_.post().announcements[1], taps_.keeperLate(), keeper_.isUsedLate(), late, context_.rank);
    return alive;
  }

  __device__ bool awaitTurn(const Turn& turn) {
    const LinkEnd& end = keeper_.port().end;
    // Relaxed: it is a request, and vouches for no memory.
    if (!keeper_.sends() && end.notes != nullptr)
      inSystem(*end.notes).store(Note::wanted(end.route, keeper_.port().position).word, cuda::memory_order_relaxed);
    if (!keeper_.awaitCount(turn.awaited)) return false;
    Signal& label = keeper_.post().label;
    if (label.at != nullptr) return true;
    label = keeper_.labelOf(turn);
    if (keeper_.sends()) inSystem(*label.at).store(label.word, cuda::memory_order_relaxed);
    return keeper_.sends() || keeper_.awaitLabel(label);
  }

  __device__ void closeRound() const {
    if (!keeper_.hasPort()) return;
    const Signal(&announcements)[2] = keeper_.post().announcements;
    if (announcements[0].at == nullptr && announcements[1].at == nullptr) return;
    // Release: the block's stores to the slots come before the tails and notes. A head needs none, as in the announcer.
    if (keeper_.sends()) cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_system);
    for (const Signal& each : announcements) {
      if (each.at != nullptr) inSystem(*each.at).store(each.word, cuda::memory_order_relaxed);
    }
  }

  // ---- The data.

  // A *job* is one route. There is one for each rank in each of give and collect, and then one to combine. They go
  // through one loop so that sweep() is compiled once.
  __device__ void moveRound(uint64_t offset) const {
    const DirectRoles& roles = work_.roles;
    const int gives = isLent_ && !roles.isAllToAll() ? 0 : roles.gives.count;
    const int copies = gives + (isLent_ ? 0 : roles.collects.count);
    // Slices are short, so each copy gets only a few of the warps.
    const int team = isLent_ ? warpCount() : max(1, warpCount() / max(1, copies));
    const int teams = warpCount() / team;
    const int myTeam = warpFromLast() / team;
#pragma unroll 1
    for (int job = myTeam < teams ? min(myTeam, copies) : copies; job <= copies;
         job = job < copies ? min(job + teams, copies) : job + 1) {
      const Phase phase = job == copies ? combine : job < gives ? give : collect;
      const RankRange owners = phase == give ? roles.gives : roles.collects;
      const int index = (phase == give ? job : job - gives) + context_.rank;
      const int owner = phase == combine ? context_.rank : owners.first + index % owners.count;
      if (phase == combine ? roles.sources.count == 0 : owner == context_.rank) continue;
      const Deal deal = phase == combine ? Deal{warpFromLast(), warpCount()} : Deal{warpFromLast() % team, team};
      const Slice slice = isLent_ ? Slice{range_.begin, 0} : sliceOf(phase, offset);
      const uint64_t bytes = isLent_ ? lentBytes() : slice.bytes(work_, owner);
      if (bytes == 0) continue;
      const Route route = routeOf(phase, owner, slice);
      if (Arithmetic::kAdds && (route.sourceCount > 1 || route.scaled.count != 0)) {
        sweep<Arithmetic, Rows>(route, reduction_, bytes, deal);
      } else {
        sweep<Copy, Arithmetic::kAdds ? Rows : 2 * Rows>(route, reduction_, bytes, deal);
      }
    }
  }

  __device__ uint64_t lentBytes() const {
    const uint64_t start = context_.rank * work_.chunkBytes + range_.begin;
    return start >= work_.totalBytes ? 0 : min(range_.end - range_.begin, work_.totalBytes - start);
  }

  __device__ Route routeOf(Phase phase, int owner, const Slice& slice) const {
    const bool scales = reduction_.scaling != Scaling::none;
    const RankRange sources = work_.roles.sources;
    const RankRange destinations = work_.roles.destinations;
    if (phase == combine) {
      // What comes through a slot was scaled by its sender.
      const RankRange scaled = isLent_ ? RankRange{0, sources.count} : RankRange{context_.rank - sources.first, 1};
      return {taps_.sources() + sources.first, taps_.destinations() + destinations.first, sources.count,
              destinations.count, scales ? scaled : RankRange{}};
    }
    __shared__ Tap ownTaps[kMaxBlockWarps];
    Tap& own = ownTaps[threadIdx.x / kWarpThreads];
    __syncwarp();
    if (threadInWarp() == 0)
      own = {phase == give ? slice.input(work_, owner) : slice.output(work_, owner), reduction_.scalar};
    __syncwarp();
    return phase == give ? Route{&own, taps_.gives() + owner, 1, 1, {0, scales ? 1 : 0}}
                         : Route{taps_.collects() + owner, &own, 1, 1, {}};
  }

  const KernelContext& context_;
  const Work& work_;
  ChannelRange range_;
  TapTable taps_;
  // Before the keeper, so that these and its port are on their way together.
  uint64_t inputShift_;
  uint64_t outputShift_;
  Keeper keeper_;
  Reduction reduction_;
  bool isLent_ = false;
};

}  // namespace tutti
