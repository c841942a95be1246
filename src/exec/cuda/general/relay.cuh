// The movers' loop for the steps that carry most bytes: those of rings, chains and transfers under Simple.
//
// A multiprocessor's stores are its limit. While they back up, each access to shared memory waits in the same queue, so
// this loop reads all that it needs of the op at once, and then touches only the data.
#pragma once

#include "exec/cuda/arithmetic.cuh"
#include "exec/cuda/general/copy_op.cuh"

namespace tutti {

// The warp has tile number `firstTile` and every `movers`-th after it, as on the other paths. It keeps `Tiles` of them in
// flight.
template <int Tiles>
__device__ __forceinline__ void relay(const RelayOperands& operands, const Reduction& reduction, uint32_t bytes,
                                      uint32_t firstTile, uint32_t movers) {
  using enum RelayOperands::Role;
  constexpr int kTileRows = rowsInFlight(Protocol::simple);
  constexpr int kRows = Tiles * kTileRows;
  const uint32_t stride = movers * tileBytes(Protocol::simple);
  const auto has = [&](RelayOperands::Role role) { return operands.data[role] != nullptr; };
#pragma unroll 1
  for (uint32_t at = firstTile * tileBytes(Protocol::simple) + Simple::placeInRow(); at < bytes; at += Tiles * stride) {
    const auto forEachRow = [&](RelayOperands::Role role, auto access) {
      const uint32_t end = has(role) ? bytes : 0;
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const uint32_t tile = at + row / kTileRows * stride;
        if (tile + row % kTileRows * kWarpBytes < end)
          access(row, reinterpret_cast<Pack*>(operands.data[role] + tile) + row % kTileRows * kWarpThreads);
      }
    };
    Pack own[kRows] = {};
    Pack packs[kRows] = {};
    forEachRow(fromBuffer, [&](int row, const Pack* from) { own[row] = __ldcs(from); });
    forEachRow(fromSlot, [&](int row, const Pack* from) { packs[row] = __ldcg(from); });
    if (has(fromBuffer)) {
      if (reduction.scaling != Scaling::none) scaleRows<InlineFold>(own, reduction.scalar, reduction);
      if (has(fromSlot)) addRows<InlineFold>(own, packs, reduction);
#pragma unroll
      for (int row = 0; row < kRows; ++row) packs[row] = own[row];
    }
    forEachRow(toSlot, [&](int row, Pack* to) { __stcg(to, packs[row]); });
    forEachRow(toBuffer, [&](int row, Pack* to) { __stcs(to, packs[row]); });
  }
}

}  // namespace tutti
