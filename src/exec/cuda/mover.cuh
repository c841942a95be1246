// The warps that carry out orders: read the sources, reduce them, write the destinations.
#pragma once

#include "exec/cuda/protocols.cuh"

namespace tutti {

// One warp's share of a slice: the movers take its tiles in turn. A byte of a chunk falls to the same thread in every
// step, which lets a step read what an earlier one wrote to the output.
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

template <class P, Path ThePath, bool MayScale, int N>
__device__ __forceinline__ bool read(const Operand& source, const Reduction& reduction, Spot spot, Pack (&packs)[N],
                                     const KernelContext& context) {
  if (source.kind == OperandKind::slot) return P::readSlot(source, spot, packs, context);
  P::template readBuffer<ThePath>(source.data, spot, packs);
  if (MayScale && reduction.scaling != Scaling::none && source.kind == OperandKind::input) {
    const Pack scalars = packOf(reduction.scalar, reduction.scalar);
    combine<ThePath>(
        packs, [&](int) { return scalars; }, reduction.type, Operator::product);
  }
  return true;
}

// Returns false if it gave up waiting for a peer. It has then written nothing that depends on the missing data.
template <class P, Path ThePath, int N>
__device__ __forceinline__ bool moveRows(const CopyOp& op, Spot spot, const KernelContext& context) {
  const Reduction& reduction = op.reduction;
  const int sources = op.head.sourceCount;
  Pack result[N] = {};
  // Nothing needs the first source's values until the second's loads are also under way.
  if (!read<P, ThePath, true>(op.operands[0], reduction, spot, result, context)) return false;
#pragma unroll 1
  for (int source = 1; source < sources; ++source) {
    Pack next[N] = {};
    if (!read<P, ThePath, ThePath == Path::general>(op.operands[source], reduction, spot, next, context)) return false;
    combine<ThePath>(
        result, [&](int i) { return next[i]; }, reduction.type, ThePath == Path::fast ? Operator::sum : reduction.op);
  }
  if (ThePath == Path::general && reduction.divisor != 1) {
#pragma unroll
    for (Pack& pack : result) pack = divideAny(pack, reduction.type, reduction.divisor);
  }
  // Last to first, because schedules list the output before the peers, and it is the peers who are waiting.
#pragma unroll 1
  for (int index = op.head.operandCount - 1; index >= sources; --index) {
    const Operand& destination = op.operands[index];
    if (destination.kind == OperandKind::slot) {
      P::writeSlot(destination, spot, result);
    } else {
      P::template writeBuffer<ThePath>(destination.data, spot, result);
    }
  }
  return true;
}

template <class P, Path ThePath>
__device__ __forceinline__ bool moveShare(const CopyOp& op, Share share, const KernelContext& context) {
  constexpr int kRows = rowsInFlight(P::kId) / (ThePath == Path::fast ? 1 : 2);
  const uint32_t bytes = op.head.bytes;
  return share.forEachRun<P::kId, kRows>(
      bytes, [&](uint32_t row) { return moveRows<P, ThePath, kRows>(op, spotOf<P>(row, bytes), context); });
}

template <class P>
__device__ __forceinline__ bool move(const CopyOp& op, Share share, const KernelContext& context) {
  return op.head.path == Path::fast ? moveShare<P, Path::fast>(op, share, context)
                                    : moveShare<P, Path::general>(op, share, context);
}

__device__ __forceinline__ bool runCopyOp(const CopyOp& op, Share share, const KernelContext& context) {
  const CopyOpHead& head = op.head;
  if (head.protocol == Protocol::simple) return move<Simple>(op, share, context);
  if (head.protocol == Protocol::ll128) return move<Ll128>(op, share, context);
  if (!move<Ll>(op, share, context)) return false;
#pragma unroll 1
  for (int index = head.sourceCount; head.stampsSlots && index < head.operandCount; ++index) {
    const Operand& operand = op.operands[index];
    if (!operand.stampsWholeSlot) continue;
    share.forEachRun<Protocol::ll, 1>(context.format.payloadBytes(Protocol::ll), [&](uint32_t row) {
      Ll::stampUnused(operand, spotOf<Ll>(row, head.bytes));
      return true;
    });
    // Nobody waits for a stamp, so it could otherwise land on top of the slot's next message.
    cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_system);
  }
  return true;
}

__device__ __forceinline__ void runMover(const KernelContext& context, CopyOpQueue& queue, Share share) {
  bool alive = true;
  for (uint32_t number = 0;; ++number) {
    CopyOp& op = queue.await(number);
    __syncwarp();
    if (op.head.bytes == 0) return;
    alive = alive && runCopyOp(op, share.startingAt(op.head.firstMover), context);
    __syncwarp();
    if (threadInWarp() != 0) continue;
    if (!alive) inBlock(queue.abandoned).store(1, cuda::memory_order_relaxed);
    // Release: hands the whole warp's loads and stores to the announcer, whose fence then covers them.
    inBlock(op.moversLeft).fetch_sub(1, cuda::memory_order_release);
  }
}

}  // namespace tutti
