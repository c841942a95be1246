// The three protocols on the GPU: how a warp reads and writes a run of N rows, in a slot or in a user's buffer.
// transport/link.h gives the layouts.
#pragma once

#include "exec/cuda/pack.cuh"
#include "exec/cuda/wait.cuh"

namespace tutti {

// A place to read or write, and a word that goes with it: a slot's flag, or the scalars that a source is multiplied by.
struct alignas(16) DataPtr {
  std::byte* data;
  uint64_t word;
};

// A thread's place in a run. Its other words are at constant distances, so one address and one bound serve them all.
struct RowPosition {
  uint32_t inBuffer;
  uint32_t inSlot;
  int32_t bytesLeft;  // From inBuffer to the end of the slice.
};

template <class P>
__device__ __forceinline__ RowPosition positionIn(uint32_t row, uint32_t sliceBytes) {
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
  __device__ static void readBuffer(const std::byte* buffer, RowPosition position, Pack (&packs)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int at = i * rowBytes(P::kId);
      packs[i] = packOf(
          loadWord<ThePath>(buffer + position.inBuffer, at, position.bytesLeft),
          loadWord<ThePath>(buffer + position.inBuffer, at + P::kSecondWord, P::holdsFlag() ? 0 : position.bytesLeft));
    }
  }

  template <Path ThePath, int N>
  __device__ static void writeBuffer(std::byte* buffer, RowPosition position, const Pack (&packs)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int at = i * rowBytes(P::kId);
      storeWord<ThePath>(buffer + position.inBuffer, at, position.bytesLeft, lowWord(packs[i]));
      storeWord<ThePath>(buffer + position.inBuffer, at + P::kSecondWord, P::holdsFlag() ? 0 : position.bytesLeft,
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

  __device__ static bool allowsPacks(const std::byte* buffer, RowPosition position) {
    return isAligned(buffer, 16) && position.bytesLeft % 16 == 0;
  }

  template <Path ThePath, int N>
  __device__ static void readBuffer(const std::byte* buffer, RowPosition position, Pack (&packs)[N]) {
    if (ThePath != Path::fast && !allowsPacks(buffer, position))
      return WordAccess<Simple>::readBuffer<ThePath>(buffer, position, packs);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i * kWarpBytes < position.bytesLeft)
        packs[i] = __ldcs(reinterpret_cast<const Pack*>(buffer + position.inBuffer) + i * kWarpThreads);
    }
  }

  template <Path ThePath, int N>
  __device__ static void writeBuffer(std::byte* buffer, RowPosition position, const Pack (&packs)[N]) {
    if (ThePath != Path::fast && !allowsPacks(buffer, position))
      return WordAccess<Simple>::writeBuffer<ThePath>(buffer, position, packs);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i * kWarpBytes < position.bytesLeft)
        __stcs(reinterpret_cast<Pack*>(buffer + position.inBuffer) + i * kWarpThreads, packs[i]);
    }
  }

  template <int N>
  __device__ static bool readSlot(DataPtr slot, RowPosition position, Pack (&packs)[N], const KernelContext&,
                                  const int32_t&) {
    const auto* const first = reinterpret_cast<const Pack*>(slot.data + position.inBuffer);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i * kWarpBytes < position.bytesLeft) packs[i] = __ldcg(first + i * kWarpThreads);
    }
    return true;
  }

  template <int N>
  __device__ static void writeSlot(DataPtr slot, RowPosition position, const Pack (&packs)[N]) {
    auto* const first = reinterpret_cast<Pack*>(slot.data + position.inBuffer);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i * kWarpBytes < position.bytesLeft) __stcg(first + i * kWarpThreads, packs[i]);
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
  __device__ static bool isUsed(RowPosition position, int line) { return line * kSecondWord < position.bytesLeft; }

  // One thread's part of a row that is awaited. One that is not wanted counts as arrived.
  struct AwaitedRow {
    const std::byte* lines;
    uint32_t flag;
    int32_t bytesLeft;
    bool isWanted = true;
  };

  // Loads the lines of rowAt(0) to rowAt(N - 1) together, and says whether all of this thread's have their flags.
  template <int N, class RowAt>
  __device__ static bool poll(RowAt rowAt, Pack (&packs)[N]) {
    Pack lines[N][2];
    uint32_t flags[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const AwaitedRow row = rowAt(i);
      flags[i] = row.flag;
#pragma unroll
      for (int line = 0; line < 2; ++line) {
        lines[i][line] = row.isWanted && line * kSecondWord < row.bytesLeft ? loadLine(row.lines + line * kWarpBytes)
                                                                            : Pack{0, row.flag, 0, row.flag};
      }
    }
    uint32_t missing = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      for (const Pack& line : lines[i]) missing |= (line.y ^ flags[i]) | (line.w ^ flags[i]);
      packs[i] = {lines[i][0].x, lines[i][0].z, lines[i][1].x, lines[i][1].z};
    }
    return missing == 0;
  }

  // The whole warp polls until all of it has the rows. Returns false if it gave up.
  template <int N, class RowAt>
  __device__ static bool await(RowAt rowAt, Pack (&packs)[N], const KernelContext& context, const int32_t& peer) {
    for (StopWatcher watcher(context); !watcher.shouldGiveUp(&peer);) {
      if (__all_sync(kWholeWarp, poll(rowAt, packs))) return true;
    }
    return false;
  }

  template <int N>
  __device__ static bool readSlot(DataPtr slot, RowPosition position, Pack (&packs)[N], const KernelContext& context,
                                  const int32_t& peer) {
    const std::byte* const first = slot.data + position.inSlot;
    const auto rowAt = [&](int i) {
      return AwaitedRow{first + i * kSlotRowBytes, static_cast<uint32_t>(slot.word),
                        position.bytesLeft - i * rowBytes(kId)};
    };
    return await(rowAt, packs, context, peer);
  }

  template <int N>
  __device__ static void writeSlot(DataPtr slot, RowPosition position, const Pack (&packs)[N]) {
    std::byte* const first = slot.data + position.inSlot;
    const auto flag = static_cast<uint32_t>(slot.word);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (isUsed(position, 2 * i)) storeLine(first + 2 * i * kWarpBytes, {packs[i].x, flag, packs[i].y, flag});
      if (isUsed(position, 2 * i + 1))
        storeLine(first + (2 * i + 1) * kWarpBytes, {packs[i].z, flag, packs[i].w, flag});
    }
  }

  // Gives the slot's flag to each line that the message does not reach, of every `stride`-th line from `first`.
  // LinkFormat::llStampsWholeSlot() says when that is needed.
  template <class IsReached>
  __device__ static void stampUnused(DataPtr slot, uint32_t slotBytes, uint32_t first, uint32_t stride,
                                     IsReached isReached) {
#pragma unroll 1
    for (uint32_t at = first * kLlLineBytes; at < slotBytes; at += stride * kLlLineBytes) {
      if (!isReached(at)) storeLine(slot.data + at, packOf(slot.word << 32, slot.word << 32));
    }
    // Release: nobody waits for a stamp, so it could otherwise land on top of the slot's next message.
    cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_system);
  }
};

// LL on the rows of several tiles at once, which need not be neighbours.
struct LlTiles {
  static constexpr int kTileRows = rowsInFlight(Protocol::ll);

  struct Position {
    RowPosition first;
    uint32_t rowsApart;  // From one tile to the next.

    __device__ RowPosition ofRow(int index) const {
      const uint32_t rows = index % kTileRows + index / kTileRows * rowsApart;
      const uint32_t bytes = rows * rowBytes(Protocol::ll);
      return {first.inBuffer + bytes, first.inSlot + rows * Ll::kSlotRowBytes,
              first.bytesLeft - static_cast<int32_t>(bytes)};
    }
  };

  template <Path ThePath, int N>
  __device__ static void readBuffer(const std::byte* buffer, Position position, Pack (&packs)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      Pack row[1];
      Ll::readBuffer<ThePath>(buffer, position.ofRow(i), row);
      packs[i] = row[0];
    }
  }

  template <Path ThePath, int N>
  __device__ static void writeBuffer(std::byte* buffer, Position position, const Pack (&packs)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) Ll::writeBuffer<ThePath>(buffer, position.ofRow(i), {packs[i]});
  }

  template <int N>
  __device__ static bool readSlot(DataPtr slot, Position position, Pack (&packs)[N], const KernelContext& context,
                                  const int32_t& peer) {
    const auto rowAt = [&](int i) {
      const RowPosition row = position.ofRow(i);
      return Ll::AwaitedRow{slot.data + row.inSlot, static_cast<uint32_t>(slot.word), row.bytesLeft};
    };
    return Ll::await(rowAt, packs, context, peer);
  }

  template <int N>
  __device__ static void writeSlot(DataPtr slot, Position position, const Pack (&packs)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) Ll::writeSlot(slot, position.ofRow(i), {packs[i]});
  }
};

// Eight threads hold a line, and the second word of the eighth is its flag. Their first words are neighbours in a
// buffer, and so are their second ones, or each access would touch every sector of the line's data.
struct Ll128 : WordAccess<Ll128> {
  static constexpr Protocol kId = Protocol::ll128;
  static constexpr int kSlotRowBytes = kWarpBytes;
  static constexpr int kSecondWord = 64;

  __device__ static int placeInLine() { return threadInWarp() % 8 * 8; }
  __device__ static uint32_t placeInRow() { return threadInWarp() / 8 * kLl128DataBytes + placeInLine(); }
  __device__ static bool holdsFlag() { return threadInWarp() % 8 == 7; }
  __device__ static bool isUsed(RowPosition position, int row) {
    return row * rowBytes(kId) < position.bytesLeft + placeInLine();
  }

  template <int N>
  __device__ static bool readSlot(DataPtr slot, RowPosition position, Pack (&packs)[N], const KernelContext& context,
                                  const int32_t& peer) {
    const std::byte* const first = slot.data + position.inSlot;
    const uint64_t flag = slot.word;
    for (StopWatcher watcher(context); !watcher.shouldGiveUp(&peer);) {
      // A line must be read by one instruction, or its flag would say nothing of the other threads' words.
      __syncwarp();
#pragma unroll
      for (int i = 0; i < N; ++i) packs[i] = isUsed(position, i) ? loadLine(first + i * kWarpBytes) : packOf(0, flag);
      bool arrived = true;
#pragma unroll
      for (const Pack& pack : packs) arrived &= highWord(pack) == flag;
      if (__all_sync(kWholeWarp, arrived || !holdsFlag())) return true;
    }
    return false;
  }

  template <int N>
  __device__ static void writeSlot(DataPtr slot, RowPosition position, const Pack (&packs)[N]) {
    std::byte* const first = slot.data + position.inSlot;
    const uint64_t flag = slot.word;
    // Likewise, it must be written by one instruction.
    __syncwarp();
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (isUsed(position, i))
        storeLine(first + i * kWarpBytes, packOf(lowWord(packs[i]), holdsFlag() ? flag : highWord(packs[i])));
    }
  }
};

}  // namespace tutti
