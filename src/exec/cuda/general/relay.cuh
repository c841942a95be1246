// The movers' loop for the steps that carry most bytes: those of rings, chains and transfers under Simple.
//
// A multiprocessor's stores are its limit. While they back up, each access to shared memory waits in the same queue, so
// this loop reads all that it needs of the op at once, and then touches only the data.
#pragma once

#include "exec/cuda/arithmetic.cuh"
#include "exec/cuda/general/copy_op.cuh"

namespace tutti {

// The warp has tile number `firstTile` and every `movers`-th after it, as on the other paths. It keeps `Tiles` of them
// in flight from each of its sources, which are two if it `Adds`.
template <bool Adds, int Tiles>
__device__ __forceinline__ void relayTiles(const RelayOperands& operands, const Reduction& reduction, uint32_t bytes,
                                           uint32_t firstTile, uint32_t movers) {
  constexpr int kTileRows = rowsInFlight(Protocol::simple);
  constexpr int kRows = Tiles * kTileRows;
  const uint32_t stride = movers * tileBytes(Protocol::simple);
#pragma unroll 1
  for (uint32_t at = firstTile * tileBytes(Protocol::simple) + Simple::placeInRow(); at < bytes; at += Tiles * stride) {
    const auto forEachRow = [&](RelayOperands::Role role, auto access) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const uint32_t tile = at + row / kTileRows * stride;
        if (tile + row % kTileRows * kWarpBytes < bytes)
          access(row, reinterpret_cast<Pack*>(operands.data[role] + tile) + row % kTileRows * kWarpThreads);
      }
    };
    Pack packs[kRows] = {};
    if (Adds || operands.has(RelayOperands::fromBuffer)) {
      forEachRow(RelayOperands::fromBuffer, [&](int row, const Pack* from) { packs[row] = __ldcs(from); });
      Pack received[Adds ? kRows : 1] = {};
      if constexpr (Adds)
        forEachRow(RelayOperands::fromSlot, [&](int row, const Pack* from) { received[row] = __ldcg(from); });
      if (reduction.scaling != Scaling::none) scaleRows<InlineFold>(packs, reduction.scalar, reduction);
      if constexpr (Adds) addRows<InlineFold>(packs, received, reduction);
    } else {
      forEachRow(RelayOperands::fromSlot, [&](int row, const Pack* from) { packs[row] = __ldcg(from); });
    }
    if (operands.has(RelayOperands::toSlot))
      forEachRow(RelayOperands::toSlot, [&](int row, Pack* to) { __stcg(to, packs[row]); });
    if (operands.has(RelayOperands::toBuffer))
      forEachRow(RelayOperands::toBuffer, [&](int row, Pack* to) { __stcs(to, packs[row]); });
  }
}

// `Tiles` is how many the warp's registers hold. A short slice takes a short loop, whose instructions are soon through.
template <int Tiles>
__device__ __forceinline__ void relay(const RelayOperands& operands, const Reduction& reduction, uint32_t bytes,
                                      uint32_t firstTile, uint32_t movers) {
  const bool isShort = bytes <= movers * tileBytes(Protocol::simple);
  if (operands.has(RelayOperands::fromBuffer) && operands.has(RelayOperands::fromSlot)) {
    if (isShort) return relayTiles<true, 1>(operands, reduction, bytes, firstTile, movers);
    relayTiles<true, Tiles / 2>(operands, reduction, bytes, firstTile, movers);
  } else {
    if (isShort) return relayTiles<false, 1>(operands, reduction, bytes, firstTile, movers);
    relayTiles<false, Tiles>(operands, reduction, bytes, firstTile, movers);
  }
}

}  // namespace tutti
