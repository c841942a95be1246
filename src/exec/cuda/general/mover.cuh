// The warps that carry out copy ops: read the sources, reduce them, write the destinations.
#pragma once

#include "exec/cuda/general/copy_op.cuh"
#include "exec/cuda/general/relay.cuh"
#include "exec/cuda/reduce_copy.cuh"

namespace tutti {

// One warp's share of a slice: the movers take its tiles in turn. A byte of a chunk falls to the same thread in every
// step, which lets a step read what an earlier one wrote under the same chunk number.
struct Share {
  uint32_t mover;
  uint32_t movers;

  __device__ Share startingAt(uint32_t first) const {
    return {mover >= first ? mover - first : mover + movers - first, movers};
  }

  // Calls visit(row) for each run of `Run` rows that starts within `bytes`, until it returns false.
  template <Protocol Id, int Run, class Visit>
  __device__ bool forEachRun(uint32_t bytes, Visit visit) const {
    constexpr uint32_t kTile = rowsInFlight(Id);
#pragma unroll 1
    for (uint32_t row = mover * kTile; row * rowBytes(Id) < bytes;) {
      if (!visit(row)) return false;
      row += Run;
      if (Run == kTile || row % kTile == 0) row += (movers - 1) * kTile;
    }
    return true;
  }
};

// The slice of one chunk of an op. With ranges, thread i of the warp knows how far it lies from operand i's address.
template <bool HasRanges>
struct ChunkSlice {
  const CopyOp& op;
  uint32_t bytes;
  uint64_t offset = 0;

  __device__ std::byte* data(int operand) const {
    if constexpr (HasRanges) return op.operands[operand].data + __shfl_sync(kWholeWarp, offset, operand);
    return op.operands[operand].data;
  }
};

// A run of rows of a ChunkSlice or a TinyChunk under protocol P, as reduceCopy() wants it.
template <class P, Path ThePath, class Slice, class Position = RowPosition>
struct MoverOperands {
  static constexpr bool kLoadsAhead = false;
  static constexpr bool kMayLoadPair = ThePath == Path::fast;
  static constexpr bool kScalesLater = ThePath != Path::fast;

  const Slice& slice;
  Position position;
  const KernelContext& context;
  int sources;

  __device__ int sourceCount() const { return sources; }
  __device__ int destinationCount() const { return slice.op.head.operandCount - sources; }
  __device__ bool isScaled(int source) const {
    return slice.op.operands[source].kind == OperandKind::input && slice.op.reduction.scaling != Scaling::none;
  }
  __device__ uint64_t scalars(int /*source*/) const { return slice.op.reduction.scalar; }

  template <int N>
  __device__ bool load(int source, Pack (&packs)[N]) const {
    const Operand& operand = slice.op.operands[source];
    std::byte* const data = slice.data(source);
    if (operand.kind == OperandKind::slot)
      return P::readSlot({data, operand.flag}, position, packs, context, operand.peer);
    P::template readBuffer<ThePath>(data, position, packs);
    return true;
  }

  // A buffer and then a slot, as in most reducing steps. Two calls of load() would not overlap, because the compiler
  // waits for a load where its two branches join.
  __device__ bool hasPair() const {
    return sources > 1 && slice.op.operands[0].kind != OperandKind::slot &&
           slice.op.operands[1].kind == OperandKind::slot;
  }
  template <int N>
  __device__ bool loadPair(Pack (&fromBuffer)[N], Pack (&fromSlot)[N]) const {
    const Operand& slot = slice.op.operands[1];
    P::template readBuffer<ThePath>(slice.data(0), position, fromBuffer);
    return P::readSlot({slice.data(1), slot.flag}, position, fromSlot, context, slot.peer);
  }

  // Last to first, because schedules list the output before the peers, and it is the peers who are waiting.
  template <int N>
  __device__ void store(int destination, const Pack (&packs)[N]) const {
    const int index = slice.op.head.operandCount - 1 - destination;
    const Operand& operand = slice.op.operands[index];
    std::byte* const data = slice.data(index);
    if (operand.kind == OperandKind::slot) {
      P::writeSlot({data, operand.flag}, position, packs);
    } else {
      P::template writeBuffer<ThePath>(data, position, packs);
    }
  }
};

template <class P, Path ThePath, class Arithmetic, int Rows, bool HasRanges>
__device__ __forceinline__ bool moveShare(const ChunkSlice<HasRanges>& slice, Share share,
                                          const KernelContext& context) {
  return share.forEachRun<P::kId, Rows>(slice.bytes, [&](uint32_t row) {
    const MoverOperands<P, ThePath, ChunkSlice<HasRanges>> operands{slice, positionIn<P>(row, slice.bytes), context,
                                                                    slice.op.head.sourceCount};
    return reduceCopy<Arithmetic, Rows>(operands, slice.op.reduction);
  });
}

// A tile under LL is so short that a warp spends most of its time waiting for memory. So with a long slice it keeps two
// of its tiles in flight.
__device__ __forceinline__ bool moveLongLlSlice(const ChunkSlice<false>& slice, Share share,
                                                const KernelContext& context) {
  using Operands = MoverOperands<LlTiles, Path::fast, ChunkSlice<false>, LlTiles::Position>;
  const uint32_t rowsApart = share.movers * LlTiles::kTileRows;
#pragma unroll 1
  for (uint32_t row = share.mover * LlTiles::kTileRows; row * rowBytes(Protocol::ll) < slice.bytes;
       row += 2 * rowsApart) {
    const Operands operands{slice, {positionIn<Ll>(row, slice.bytes), rowsApart}, context, slice.op.head.sourceCount};
    if (!reduceCopy<InlineFold, 2 * LlTiles::kTileRows>(operands, slice.op.reduction)) return false;
  }
  return true;
}

template <class P, bool HasRanges>
__device__ __forceinline__ bool moveUnder(const ChunkSlice<HasRanges>& slice, Share share,
                                          const KernelContext& context) {
  constexpr int kRows = rowsInFlight(P::kId);
  const Path path = slice.op.head.path;
  if (path == Path::fast) return moveShare<P, Path::fast, InlineFold, kRows>(slice, share, context);
  if constexpr (HasRanges) {
    if (path == Path::wide) return moveShare<P, Path::wide, AnySum, 1>(slice, share, context);
  }
  return moveShare<P, Path::general, AnyFold, kRows / 2>(slice, share, context);
}

// Returns false if it gave up waiting for a peer.
template <bool HasRanges>
__device__ __forceinline__ bool moveSlice(const ChunkSlice<HasRanges>& slice, Share share,
                                          const KernelContext& context) {
  const Protocol protocol = slice.op.head.protocol;
  if (protocol == Protocol::simple) return moveUnder<Simple>(slice, share, context);
  return protocol == Protocol::ll128 ? moveUnder<Ll128>(slice, share, context) : moveUnder<Ll>(slice, share, context);
}

// Zero where the slice lies past the end of a short chunk.
__device__ __forceinline__ uint32_t bytesOfChunk(const CopyOp& op, int chunk) {
  const uint64_t start = chunk * op.ranges.chunkBytes;
  return start >= op.ranges.bytesLeft ? 0 : min(uint64_t{op.head.bytes}, op.ranges.bytesLeft - start);
}

// How far the op's chunk number `index` lies from the address of an operand, which has that range.
__device__ __forceinline__ uint64_t offsetOfChunk(const CopyOp& op, int operand, const BoundRange& range, int index) {
  switch (op.operands[operand].kind) {
    case OperandKind::slot: return index * op.ranges.slotPitch;
    case OperandKind::scratch: return range.at(index) * uint64_t{op.ranges.scratchPitch};
    default: return range.at(index) * op.ranges.chunkBytes;
  }
}

// One of several chunks that a warp moves at once, as each of its own threads sees it.
struct TinyChunk {
  const CopyOp& op;
  int index;

  __device__ std::byte* data(int operand) const {
    return op.operands[operand].data + offsetOfChunk(op, operand, op.ranges.step->operands[operand], index);
  }
};

// Each thread takes one word of one chunk. The chunks are dealt by their places in the range, and not by their numbers,
// so a barrier must come first.
__device__ __forceinline__ bool moveTinyChunks(const CopyOp& op, Share share, const KernelContext& context) {
  const BoundRange chunks = op.ranges.step->chunks;
  const uint32_t shift = op.ranges.atOnceShift;
  const auto count = static_cast<uint32_t>(chunks.range.count);
  const auto inBuffer = static_cast<uint32_t>((threadInWarp() >> shift) * kLlDataBytes);
#pragma unroll 1
  for (uint32_t first = share.mover << shift; first < count; first += share.movers << shift) {
    const TinyChunk own{op, static_cast<int>(first + (threadInWarp() & ((1 << shift) - 1)))};
    const uint32_t bytes = own.index < chunks.range.count ? bytesOfChunk(op, chunks.at(own.index)) : 0;
    const RowPosition position{inBuffer, 2 * inBuffer, static_cast<int32_t>(bytes - inBuffer)};
    const MoverOperands<Ll, Path::general, TinyChunk> operands{own, position, context, op.head.sourceCount};
    const bool moved = op.head.path == Path::wide ? reduceCopy<AnySum, 1>(operands, op.reduction)
                                                  : reduceCopy<AnyFold, 1>(operands, op.reduction);
    if (!moved) return false;
  }
  return true;
}

// A short slice is one mover's alone, so each thread first looks at one chunk to see whether this warp has a part in
// it.
__device__ __forceinline__ bool moveRange(const CopyOp& op, Share share, const KernelContext& context) {
  const BoundRange chunks = op.ranges.step->chunks;
  const int operand = min(threadInWarp(), op.head.operandCount - 1);
  const BoundRange operandRange = op.ranges.step->operands[operand];
#pragma unroll 1
  for (int first = 0; first < chunks.range.count; first += kWarpThreads) {
    const int chunk = chunks.at(first + threadInWarp());
    const uint32_t bytes = first + threadInWarp() < chunks.range.count ? bytesOfChunk(op, chunk) : 0;
    const uint32_t turn = share.startingAt(firstMoverOf(chunk, op.ranges.tiles, 0, share.movers)).mover;
#pragma unroll 1
    for (uint32_t ours = __ballot_sync(kWholeWarp, turn * tileBytes(op.head.protocol) < bytes); ours != 0;
         ours &= ours - 1) {
      const int thread = __ffs(static_cast<int>(ours)) - 1;
      const ChunkSlice<true> slice{op, __shfl_sync(kWholeWarp, bytes, thread),
                                   offsetOfChunk(op, operand, operandRange, first + thread)};
      if (!moveSlice(slice, {__shfl_sync(kWholeWarp, turn, thread), share.movers}, context)) return false;
    }
  }
  return true;
}

template <bool HasRanges>
__device__ __forceinline__ void stampSlots(const CopyOp& op, Share share, const KernelContext& context) {
  const auto isReached = [&](uint32_t at) {
    if constexpr (!HasRanges) return at < LinkFormat::wireBytes(Protocol::ll, op.head.bytes);
    const BoundRange& chunks = op.ranges.step->chunks;
    const auto index = static_cast<int>(at / op.ranges.slotPitch);
    return index < chunks.range.count &&
           at % op.ranges.slotPitch < LinkFormat::wireBytes(Protocol::ll, bytesOfChunk(op, chunks.at(index)));
  };
#pragma unroll 1
  for (int index = op.head.sourceCount; index < op.head.operandCount; ++index) {
    const Operand& slot = op.operands[index];
    if (!slot.stampsWholeSlot) continue;
    Ll::stampUnused({slot.data, slot.flag}, context.format.slotBytes, share.mover * kWarpThreads + threadInWarp(),
                    share.movers * kWarpThreads, isReached);
  }
}

// A barrier among the movers of one warp group, which also orders their earlier loads and stores before their later
// ones. The barrier's number must be a constant, or the compiler would set aside all sixteen for the block.
__device__ __forceinline__ void syncMovers(int lane, uint32_t movers) {
  static_assert(kMaxLanes == 4);
  const uint32_t threads = movers * kWarpThreads;
  switch (lane) {
    case 0: asm volatile("bar.sync 1, %0;" : : "r"(threads) : "memory"); break;
    case 1: asm volatile("bar.sync 2, %0;" : : "r"(threads) : "memory"); break;
    case 2: asm volatile("bar.sync 3, %0;" : : "r"(threads) : "memory"); break;
    default: asm volatile("bar.sync 4, %0;" : : "r"(threads) : "memory");
  }
}

// A mover that has given up still goes through the queue and its barriers, so that the others can end too.
template <bool HasRanges, int BlocksPerMultiprocessor>
__device__ __forceinline__ void runMover(const KernelContext& context, CopyOpQueue& queue, int lane, Share share) {
  constexpr bool kHasAllRegisters = BlocksPerMultiprocessor == 1;
  constexpr int kRelayTiles = kHasAllRegisters ? 4 : 2;
  bool alive = true;
  for (uint32_t number = 0;; ++number) {
    CopyOp& op = queue.await(number);
    __syncwarp();
    const CopyOpHead head = op.head;
    const RelayOperands relayed = op.relay;
    const Reduction reduction = op.reduction;
    if (head.bytes == 0) return;
    if constexpr (HasRanges) {
      const bool isTiny = op.ranges.atOnceShift != 0;
      if (head.needsBarrier || isTiny) syncMovers(lane, share.movers);
      alive = alive && (isTiny ? moveTinyChunks(op, share, context) : moveRange(op, share, context));
    } else if (head.path == Path::relay) {
      if (alive)
        relay<kRelayTiles>(relayed, reduction, head.bytes, share.startingAt(head.firstMover).mover, share.movers);
    } else if (kHasAllRegisters && head.protocol == Protocol::ll && head.path == Path::fast &&
               head.bytes > share.movers * tileBytes(Protocol::ll)) {
      alive = alive && moveLongLlSlice({op, head.bytes}, share.startingAt(head.firstMover), context);
    } else {
      alive = alive && moveSlice<false>({op, head.bytes}, share.startingAt(head.firstMover), context);
    }
    if (alive && head.stampsSlots) stampSlots<HasRanges>(op, share, context);
    __syncwarp();
    if (threadInWarp() != 0) continue;
    if (!alive) inBlock(queue.abandoned).store(1, cuda::memory_order_relaxed);
    // Release: hands the whole warp's loads and stores to the post warp, whose fence then covers them.
    inBlock(op.moversLeft).fetch_sub(1, cuda::memory_order_release);
  }
}

}  // namespace tutti
