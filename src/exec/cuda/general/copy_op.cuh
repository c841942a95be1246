// The queue in shared memory through which a warp group's dispatcher hands work to its movers and its post warp.
#pragma once

#include "exec/cuda/protocols.cuh"

namespace tutti {

enum class OperandKind : uint8_t { input, output, scratch, slot };

// A buffer's slice, or one use of a slot. With ranges, a buffer's address is that of the slice in its chunk 0.
struct Operand {
  std::byte* data;
  uint64_t flag;
  uint64_t* counter;  // Where the post warp stores `posted` once the op is done, or null.
  uint64_t posted;
  OperandKind kind;
  bool stampsWholeSlot;
  int32_t peer;
};

struct CopyOpHead {
  uint32_t bytes;  // Of the longest of its chunks' slices. Zero tells the movers and the post warp to stop.
  uint8_t sourceCount;
  uint8_t operandCount;
  Protocol protocol;
  Path path;
  bool needsFence;
  bool stampsSlots;
  uint8_t firstMover;  // Which mover takes the first tile. With ranges, each chunk has its own.
  bool needsBarrier;
};

// Where the chunks of an op lie, in the kernel with ranges.
struct CopyOpRanges {
  const StepRanges* step;
  uint64_t chunkBytes;
  uint64_t bytesLeft;  // From the slice in chunk 0 to the end of the last chunk.
  uint32_t slotPitch;  // From one chunk's data to the next's, in a slot.
  uint32_t scratchPitch;
  uint32_t tiles;        // Of a whole slice.
  uint32_t atOnceShift;  // See chunksAtOnceShift().
};

// The operands of an op on Path::relay once more, each in a fixed place. One that the op lacks is null.
struct alignas(16) RelayOperands {
  enum Role { fromBuffer, fromSlot, toBuffer, toSlot, kRoles };

  std::byte* data[kRoles];

  __device__ bool has(Role role) const { return data[role] != nullptr; }
};

// One slice of one step.
struct CopyOp {
  CopyOpHead head;
  uint32_t moversLeft;
  Reduction reduction;
  RelayOperands relay;
  Operand operands[kMaxOperands];
  CopyOpRanges ranges;
};

struct CopyOpQueue {
  static constexpr uint32_t kLength = 8;

  CopyOp ops[kLength];
  uint32_t issued;     // By the dispatcher.
  uint32_t retired;    // By the post warp.
  uint32_t abandoned;  // A mover gave up on an op, so no more counters may be posted.

  __device__ CopyOp& at(uint32_t number) { return ops[number % kLength]; }

  // Acquire: the op, and whatever the dispatcher acquired from peers for it, is read after this.
  __device__ bool isIssued(uint32_t number) { return inBlock(issued).load(cuda::memory_order_acquire) != number; }

  __device__ CopyOp& await(uint32_t number) {
    while (!isIssued(number)) {
    }
    return at(number);
  }
};

// Where a slice needs only some of the movers, each chunk gets different ones, and so does each slice of a pass. The
// movers of later steps then have their input loaded and are already polling when the data comes.
__device__ __forceinline__ uint32_t firstMoverOf(int chunk, uint32_t tiles, uint32_t tileInPass, uint32_t movers) {
  return (chunk * tiles + tileInPass) % movers;
}

}  // namespace tutti
