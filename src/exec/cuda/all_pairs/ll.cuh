// All-pairs under LL, for small messages. A slice goes through all three phases with no barrier between them, because
// the flags order everything. Each thread handles 16 bytes of a row, as in the general kernel.
#pragma once

#include "exec/cuda/all_pairs/kernels.cuh"
#include "exec/cuda/all_pairs/works.cuh"
#include "exec/cuda/arithmetic.cuh"
#include "exec/cuda/tracer.cuh"

namespace tutti {

// The fast path is for buffers that are made of whole, aligned words. Loads are issued for `Batch` ranks before any is
// waited for. Unless `Known` is none, the work has those shots, one slice a channel, and sums in rank order.
template <class Arithmetic, Path ThePath, int Batch, Shots Known, class Team>
class AllPairsLl {
 public:
  __device__ AllPairsLl(const KernelContext& context, const Work& work, Team team)
      : context_(context), work_(work), team_(team), pointers_(context.ranks), portThread_(context, work) {}

  // Returns false if the communicator was stopped.
  __device__ bool run() {
    if (scales()) scalars_ = withScalarLoaded(work_.reduction).scalar;
    if constexpr (Known != Shots::none) {
      const auto length = static_cast<uint32_t>(work_.channelBytes);
      const uint32_t offset = blockIdx.x * length;
      if (!runSlice({offset, min(length, static_cast<uint32_t>(work_.chunkBytes) - offset)})) return false;
    } else {
      const ChannelRange range(work_);
      for (uint64_t offset = range.begin; offset < range.end; offset += work_.sliceBytes) {
        if (!runSlice(range.sliceAt(work_, offset))) return false;
      }
    }
    portThread_.close();
    return true;
  }

 private:
  static constexpr uint32_t kRowBytes = rowBytes(Protocol::ll);
  // How many rows of other ranks' chunks a warp moves at a time. A short kernel has a warp for nearly every row.
  static constexpr int kRows = Known == Shots::none ? Batch : 2;
  // How many sources of one row it polls at a time.
  static constexpr int kSources = Arithmetic::kAdds ? Batch : 1;

  __device__ bool isOneShot() const { return (Known == Shots::none ? work_.shots : Known) == Shots::one; }
  __device__ DataPtr& earlyPointer() const {
    return Known == Shots::none ? pointers_.ownEarly(work_) : pointers_.ownEarly();
  }
  __device__ bool scales() const { return Arithmetic::kAdds && work_.reduction.scaling != Scaling::none; }
  __device__ int chunkOf(int owner) const { return isOneShot() ? 0 : owner; }
  __device__ uint32_t bytesOf(int owner) const { return isOneShot() ? slice_.length : slice_.bytes(work_, owner); }

  __device__ bool runSlice(Slice slice) {
    slice_ = slice;
    bool alive = !portThread_.hasPort() || open();
    // On its way while the port threads wait for their ports.
    const Pack first = isOneShot() && work_.roles.scatters.count != 0 ? loadInput(0, team_.place()) : Pack{};
    if (__syncthreads_or(!alive)) return false;
    if (isOneShot()) {
      scatterWhole(first);
    } else {
      scatterChunks();
    }
    alive = !portThread_.hasPort() || checkPort();
    const bool holdsAllPorts = threadIdx.x < kWarpThreads && 2 * context_.ranks <= kWarpThreads;
    if (Known != Shots::none && holdsAllPorts && __all_sync(kWholeWarp, alive)) admitNextKernel();
    alive = alive && reduce() && (isOneShot() || gather());
    // The end of the kernel is barrier enough.
    return Known != Shots::none ? alive : __syncthreads_or(!alive) == 0;
  }

  // A slice's slots are given back when the next slice opens, even if that is in a later call. It leaves the sender
  // six of its eight, and spares a short kernel a barrier and a store at its end.
  __device__ bool open() const {
    AllPairsPort& port = portThread_.port();
    LinkEnd end = port.end;
    end.requests = nullptr;  // Over a network all-pairs has only Simple.
    const uint64_t finished = port.position;
    uint64_t count = finished;
    FlagWrite callTag{};
    if (!portThread_.mayStart()) return false;
#pragma unroll 1
    for (int late = portThread_.isUsedEarly() ? 0 : 1; late < (!isOneShot() && portThread_.isUsedLate() ? 2 : 1);
         ++late) {
      const SlotRef slot = end.sendSlot(++count, context_.format, Protocol::ll, 0);
      if (portThread_.sends() && !portThread_.awaitCount(slot.awaited)) return false;
      (late != 0 ? pointers_.ownLate() : earlyPointer()) = {slot.data, slot.flag};
      if (portThread_.sends() && slot.stampsWholeSlot) {
        // It happens a few times in 2^31 messages, so one thread may do it all. It comes before the data, and gives
        // every line the flag of the slot's last message, which will not be awaited again before the next stamp.
        const uint64_t lastFlag = (count - kSlots) & context_.format.llFlagMask;
        Ll::stampUnused({slot.data, lastFlag}, context_.format.slotBytes, 0, 1, [](uint32_t) { return false; });
      }
      if (callTag.at == nullptr)
        callTag = {slot.header(), end.callTag(count, portThread_.signature() + team_.otherSignatures())};
    }
    // Relaxed: a call tag includes its position, so it needs no order. As in the post warp,
    // the loads from the finished slots have returned.
    const FlagWrite news = portThread_.sends() ? callTag : FlagWrite{end.ownCount, finished};
    if (news.at != nullptr) inSystem(*news.at).store(news.word, cuda::memory_order_relaxed);
    port.position = count;
    portThread_.state().callTag = callTag;
    return true;
  }

  // The call tags are checked while the data moves and not before, which would cost a trip to memory. A kernel never
  // ends before its tags have matched.
  // A sender uses the time to learn how much room there is, which the next slice or call then need not wait for.
  __device__ bool checkPort() const {
    const FlagWrite callTag = portThread_.state().callTag;
    if (callTag.at == nullptr) return true;
    if (!portThread_.sends()) return portThread_.awaitCallTag(callTag);
    if (portThread_.port().position + 2 > portThread_.port().peerCount + kSlots) portThread_.refresh();
    return true;
  }

  __device__ RowPosition positionInSlice(uint32_t row, uint32_t bytes) const {
    RowPosition position = positionIn<Ll>(row, bytes);
    position.inSlot += team_.slotOffset();
    return position;
  }
  __device__ RowPosition positionFor(int owner, uint32_t row) const { return positionInSlice(row, bytesOf(owner)); }

  __device__ Pack loadInput(int owner, uint32_t row) const {
    Pack packs[1];
    Ll::readBuffer<ThePath>(slice_.input(work_, chunkOf(owner)), positionFor(owner, row), packs);
    return packs[0];
  }
  __device__ Pack scaled(Pack pack) const {
    return scales() ? Arithmetic::scale(pack, scalars_, work_.reduction) : pack;
  }
  __device__ void storeOutput(int owner, RowPosition position, Pack pack) const {
    Ll::writeBuffer<ThePath>(slice_.output(work_, chunkOf(owner)), position, {pack});
  }
  __device__ static void send(const DataPtr& pointer, RowPosition position, Pack pack) {
    Ll::writeSlot(pointer, position, {pack});
  }

  __device__ void sendToAll(const DataPtr* pointers, RankRange ranks, RowPosition position, Pack pack) const {
#pragma unroll 1
    for (int peer = ranks.first; peer < ranks.first + ranks.count; ++peer) {
      if (peer != context_.rank) send(pointers[peer], position, pack);
    }
  }

  // The thread that scatters a byte also writes its result, which makes one-shot safe in place.
  __device__ void scatterWhole(Pack pack) const {
    if (work_.roles.scatters.count == 0) return;
#pragma unroll 1
    for (uint32_t row = team_.place(); row * kRowBytes < slice_.length;) {
      const RowPosition position = positionInSlice(row, slice_.length);
      row += team_.size();
      const Pack next = row * kRowBytes < slice_.length ? loadInput(0, row) : Pack{};
      sendToAll(pointers_.scatters(), work_.roles.scatters, position, scaled(pack));
      pack = next;
    }
  }

  // Calls visit(ranks, rows) on this warp's rows of the others' chunks, a batch at a time. A rank of -1 is no row.
  template <class Visit>
  __device__ bool forEachBatch(RankRange owners, Visit visit) const {
    if (owners.count == 0) return true;
    // Counted without this rank, which the range always holds.
    for (PieceCursor cursor({0, owners.count - 1}, team_.place(), team_.size());
         cursor.piece() * kRowBytes < slice_.length;) {
      int ranks[kRows];
      uint32_t rows[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i, cursor.advance()) {
        ranks[i] = cursor.rank() + (cursor.rank() >= context_.rank ? 1 : 0);
        rows[i] = cursor.piece();
        if (rows[i] * kRowBytes >= slice_.length) ranks[i] = -1;
      }
      if (!visit(ranks, rows)) return false;
    }
    return true;
  }

  __device__ void scatterChunks() const {
    forEachBatch(work_.roles.scatters, [&](const int(&ranks)[kRows], const uint32_t(&rows)[kRows]) {
      Pack packs[kRows] = {};
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (ranks[i] >= 0) packs[i] = loadInput(ranks[i], rows[i]);
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (ranks[i] >= 0) send(pointers_.scatters()[ranks[i]], positionFor(ranks[i], rows[i]), scaled(packs[i]));
      }
      return true;
    });
  }

  // Polls the lines of up to a batch of slots together.
  template <int N, class PositionAt>
  __device__ bool receive(const DataPtr* pointers, const int (&ranks)[N], PositionAt positionAt,
                          Pack (&packs)[N]) const {
    const auto rowAt = [&](int i) {
      const DataPtr slot = pointers[max(ranks[i], 0)];
      return Ll::AwaitedRow{slot.data + positionAt(i).inSlot, static_cast<uint32_t>(slot.word), positionAt(i).bytesLeft,
                            ranks[i] >= 0};
    };
    return spinUntil(context_, [&] { return Ll::poll(rowAt, packs); });
  }

  __device__ bool reduce() const {
    const RankRange sources = work_.roles.sources;
    const int self = context_.rank;
    const int ownPlace = Known == Shots::none ? work_.placeInSum(self) : self;
    const uint32_t bytes = sources.count == 0 ? 0 : bytesOf(self);
#pragma unroll 1
    for (uint32_t row = team_.place(); row * kRowBytes < bytes; row += team_.size()) {
      const RowPosition position = positionInSlice(row, bytes);
      const Pack own = sources.contains(self) ? loadInput(self, row) : Pack{};
      typename Arithmetic::Total total{};
#pragma unroll 1
      for (int first = sources.first; sources.contains(first); first += kSources) {
        int ranks[kSources];
#pragma unroll
        for (int i = 0; i < kSources; ++i)
          ranks[i] = first + i != ownPlace && sources.contains(first + i) ? first + i : -1;
        Pack packs[kSources] = {};
        if (!receive(
                pointers_.sources(), ranks, [&](int) { return position; }, packs))
          return false;
#pragma unroll
        for (int i = 0; i < kSources; ++i) {
          if (first + i == ownPlace && sources.contains(self)) packs[i] = scaled(own);
          if (i == 0 && first == sources.first) {
            total = Arithmetic::begin(packs[i], work_.reduction);
          } else if (sources.contains(first + i)) {
            Arithmetic::add(total, packs[i], work_.reduction);
          }
        }
      }
      const Pack result = Arithmetic::end(total, work_.reduction);
      if (!isOneShot()) sendToAll(pointers_.destinations(), work_.roles.destinations, position, result);
      if (work_.roles.destinations.contains(self)) storeOutput(self, position, result);
    }
    return true;
  }

  __device__ bool gather() const {
    return forEachBatch(work_.roles.gathers, [&](const int(&ranks)[kRows], const uint32_t(&rows)[kRows]) {
      RowPosition positions[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) positions[i] = positionFor(max(ranks[i], 0), rows[i]);
      Pack packs[kRows] = {};
      if (!receive(
              pointers_.gathers(), ranks, [&](int i) { return positions[i]; }, packs))
        return false;
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (ranks[i] >= 0) storeOutput(ranks[i], positions[i], packs[i]);
      }
      return true;
    });
  }

  const KernelContext& context_;
  const Work& work_;
  Team team_;
  DataPtrTable pointers_;
  PortThread portThread_;
  Slice slice_;
  uint64_t scalars_ = 0;
};

template <class Works, class Arithmetic, Path ThePath, int Batch, Shots Known, int BlocksPerMultiprocessor>
__global__ void __launch_bounds__(kMaxBlockWarps* kWarpThreads, BlocksPerMultiprocessor)
    runAllPairsLl(const __grid_constant__ Arguments<Works> arguments) {
  const KernelContext& context = arguments.context;
  awaitEarlierKernels();
  if (threadIdx.x == 0) logStart(context, arguments.start);
  const bool finishedAll = forEachWork<true>(context, arguments.works, [&]<class Team>(const Work& work, Team team) {
    if (Known == Shots::none) traceAllPairs(context, work, true);
    const bool finished = AllPairsLl<Arithmetic, ThePath, Batch, Known, Team>(context, work, team).run();
    if (Known == Shots::none) traceAllPairs(context, work, false);
    return finished;
  });
  if (finishedAll && threadIdx.x < kWarpThreads) advanceCallCount(context);
}

}  // namespace tutti
