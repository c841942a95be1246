// The three protocols on the GPU: how a warp reads and writes a run of N rows, in a slot or in a user's buffer.
// transport/link.h gives the layouts.
#pragma once

#include "exec/cuda/copy_op.cuh"
#include "exec/cuda/pack.cuh"

namespace tutti {

// A thread's place in a run. Its other words are at constant distances, so one address and one bound serve them all.
struct Spot {
  uint32_t inBuffer;
  uint32_t inSlot;
  int32_t bytesLeft;  // From inBuffer to the end of the slice.
};

template <class P>
__device__ __forceinline__ Spot spotOf(uint32_t row, uint32_t sliceBytes) {
  const uint32_t inBuffer = row * rowBytes(P::kId) + P::placeInRow();
  return {inBuffer, row * P::kSlotRowBytes + threadInWarp() * 16U, static_cast<int32_t>(sliceBytes - inBuffer)};
}

inline constexpr int kWarpBytes = kWarpThreads * sizeof(Pack);

// Volatile accesses are relaxed at system scope: they go to memory each time, and each 8-byte word arrives whole.
__device__ __forceinline__ Pack loadLine(const std::byte* at) {
  uint64_t low = 0;
  uint64_t high = 0;
  asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];" : "=l"(low), "=l"(high) : "l"(at) : "memory");
  return packOf(low, high);
}

// Acquire: whatever the line points to is read after it.
__device__ __forceinline__ Pack loadLineAcquiring(const std::byte* at) {
  uint64_t low = 0;
  uint64_t high = 0;
  asm volatile("ld.acquire.sys.global.v2.u64 {%0, %1}, [%2];" : "=l"(low), "=l"(high) : "l"(at) : "memory");
  return packOf(low, high);
}

__device__ __forceinline__ void storeLine(std::byte* at, Pack line) {
  asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};"
               :
               : "l"(at), "l"(lowWord(line)), "l"(highWord(line))
               : "memory");
}

// Buffer accesses a word at a time, for a protocol that says where a thread's second word is and whether it has one.
template <class P>
struct WordAccess {
  template <Path ThePath, int N>
  __device__ static void readBuffer(const std::byte* buffer, Spot spot, Pack (&packs)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int at = i * rowBytes(P::kId);
      packs[i] =
          packOf(loadWord<ThePath>(buffer + spot.inBuffer, at, spot.bytesLeft),
                 loadWord<ThePath>(buffer + spot.inBuffer, at + P::kSecondWord, P::holdsFlag() ? 0 : spot.bytesLeft));
    }
  }

  template <Path ThePath, int N>
  __device__ static void writeBuffer(std::byte* buffer, Spot spot, const Pack (&packs)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int at = i * rowBytes(P::kId);
      storeWord<ThePath>(buffer + spot.inBuffer, at, spot.bytesLeft, lowWord(packs[i]));
      storeWord<ThePath>(buffer + spot.inBuffer, at + P::kSecondWord, P::holdsFlag() ? 0 : spot.bytesLeft,
                         highWord(packs[i]));
    }
  }
};

// The dispatcher has seen the tail before the movers hear of a slot, so they only copy.
struct Simple {
  static constexpr Protocol kId = Protocol::simple;
  static constexpr int kSlotRowBytes = kWarpBytes;
  static constexpr int kSecondWord = 8;

  __device__ static uint32_t placeInRow() { return threadInWarp() * 16; }
  __device__ static bool holdsFlag() { return false; }

  __device__ static bool allowsPacks(const std::byte* buffer, Spot spot) {
    return isAligned(buffer, 16) && spot.bytesLeft % 16 == 0;
  }

  template <Path ThePath, int N>
  __device__ static void readBuffer(const std::byte* buffer, Spot spot, Pack (&packs)[N]) {
    if (ThePath == Path::general && !allowsPacks(buffer, spot))
      return WordAccess<Simple>::readBuffer<ThePath>(buffer, spot, packs);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i * kWarpBytes < spot.bytesLeft)
        packs[i] = __ldcs(reinterpret_cast<const Pack*>(buffer + spot.inBuffer) + i * kWarpThreads);
    }
  }

  template <Path ThePath, int N>
  __device__ static void writeBuffer(std::byte* buffer, Spot spot, const Pack (&packs)[N]) {
    if (ThePath == Path::general && !allowsPacks(buffer, spot))
      return WordAccess<Simple>::writeBuffer<ThePath>(buffer, spot, packs);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i * kWarpBytes < spot.bytesLeft)
        __stcs(reinterpret_cast<Pack*>(buffer + spot.inBuffer) + i * kWarpThreads, packs[i]);
    }
  }

  template <int N>
  __device__ static bool readSlot(const Operand& slot, Spot spot, Pack (&packs)[N], const KernelContext&) {
    const auto* const first = reinterpret_cast<const Pack*>(slot.data + spot.inBuffer);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i * kWarpBytes < spot.bytesLeft) packs[i] = __ldcg(first + i * kWarpThreads);
    }
    return true;
  }

  template <int N>
  __device__ static void writeSlot(const Operand& slot, Spot spot, const Pack (&packs)[N]) {
    auto* const first = reinterpret_cast<Pack*>(slot.data + spot.inBuffer);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i * kWarpBytes < spot.bytesLeft) __stcg(first + i * kWarpThreads, packs[i]);
    }
  }
};

// A thread's two words are two lines, a warp's width apart, so that each access of the warp is contiguous.
struct Ll : WordAccess<Ll> {
  static constexpr Protocol kId = Protocol::ll;
  static constexpr int kSlotRowBytes = 2 * kWarpBytes;
  static constexpr int kSecondWord = kWarpThreads * kLlDataBytes;

  __device__ static uint32_t placeInRow() { return threadInWarp() * kLlDataBytes; }
  __device__ static bool holdsFlag() { return false; }
  __device__ static bool isUsed(Spot spot, int line) { return line * kSecondWord < spot.bytesLeft; }

  template <int N>
  __device__ static bool readSlot(const Operand& slot, Spot spot, Pack (&packs)[N], const KernelContext& context) {
    const std::byte* const first = slot.data + spot.inSlot;
    const auto flag = static_cast<uint32_t>(slot.flag);
    for (StopWatcher watcher(context); !watcher.shouldGiveUp();) {
      Pack lines[2 * N];
#pragma unroll
      for (int i = 0; i < 2 * N; ++i)
        lines[i] = isUsed(spot, i) ? loadLine(first + i * kWarpBytes) : Pack{0, flag, 0, flag};
      bool arrived = true;
#pragma unroll
      for (const Pack& line : lines) arrived &= (line.y == flag) & (line.w == flag);
#pragma unroll
      for (int i = 0; i < N; ++i) packs[i] = {lines[2 * i].x, lines[2 * i].z, lines[2 * i + 1].x, lines[2 * i + 1].z};
      if (__all_sync(kWholeWarp, arrived)) return true;
    }
    return false;
  }

  template <int N>
  __device__ static void writeSlot(const Operand& slot, Spot spot, const Pack (&packs)[N]) {
    std::byte* const first = slot.data + spot.inSlot;
    const auto flag = static_cast<uint32_t>(slot.flag);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (isUsed(spot, 2 * i)) storeLine(first + 2 * i * kWarpBytes, {packs[i].x, flag, packs[i].y, flag});
      if (isUsed(spot, 2 * i + 1)) storeLine(first + (2 * i + 1) * kWarpBytes, {packs[i].z, flag, packs[i].w, flag});
    }
  }

  // Flags the lines of one row that the message did not reach.
  __device__ static void stampUnused(const Operand& slot, Spot spot) {
#pragma unroll
    for (int line = 0; line < 2; ++line) {
      if (!isUsed(spot, line))
        storeLine(slot.data + spot.inSlot + line * kWarpBytes, packOf(slot.flag << 32, slot.flag << 32));
    }
  }
};

// Eight threads hold a line, and the second word of the eighth is its flag.
struct Ll128 : WordAccess<Ll128> {
  static constexpr Protocol kId = Protocol::ll128;
  static constexpr int kSlotRowBytes = kWarpBytes;
  static constexpr int kSecondWord = 8;

  __device__ static int placeInLine() { return threadInWarp() % 8 * 16; }
  __device__ static uint32_t placeInRow() { return threadInWarp() / 8 * kLl128DataBytes + placeInLine(); }
  __device__ static bool holdsFlag() { return threadInWarp() % 8 == 7; }
  __device__ static bool isUsed(Spot spot, int row) { return row * rowBytes(kId) < spot.bytesLeft + placeInLine(); }

  template <int N>
  __device__ static bool readSlot(const Operand& slot, Spot spot, Pack (&packs)[N], const KernelContext& context) {
    const std::byte* const first = slot.data + spot.inSlot;
    const uint64_t flag = slot.flag;
    for (StopWatcher watcher(context); !watcher.shouldGiveUp();) {
      // A line must be read by one instruction, for its flag to vouch for the other threads' words.
      __syncwarp();
#pragma unroll
      for (int i = 0; i < N; ++i) packs[i] = isUsed(spot, i) ? loadLine(first + i * kWarpBytes) : packOf(0, flag);
      bool arrived = true;
#pragma unroll
      for (const Pack& pack : packs) arrived &= highWord(pack) == flag;
      if (__all_sync(kWholeWarp, arrived || !holdsFlag())) return true;
    }
    return false;
  }

  template <int N>
  __device__ static void writeSlot(const Operand& slot, Spot spot, const Pack (&packs)[N]) {
    std::byte* const first = slot.data + spot.inSlot;
    const uint64_t flag = slot.flag;
    // Likewise, it must be written by one instruction.
    __syncwarp();
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (isUsed(spot, i))
        storeLine(first + i * kWarpBytes, packOf(lowWord(packs[i]), holdsFlag() ? flag : highWord(packs[i])));
    }
  }
};

}  // namespace tutti
