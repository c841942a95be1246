// What an executor is given: a schedule tied to real links (a program), and one call's use of it (a work).
#pragma once

#include <cstddef>
#include <cstdint>

#include "algo/all_pairs.h"
#include "algo/verify/limits.h"
#include "base/arithmetic.h"
#include "exec/buffer_exchange.h"
#include "exec/reduction.h"
#include "transport/link.h"

namespace tutti {

inline constexpr int kMaxChannels = 64;

// On a GPU, an operand is the number of a port, or one of these.
inline constexpr uint8_t kScratchOperand = 0xfd;
inline constexpr uint8_t kInputOperand = 0xfe;
inline constexpr uint8_t kOutputOperand = 0xff;

struct alignas(8) StepHead {
  int32_t chunk;  // The lowest of its range, and so the longest.
  uint8_t sourceCount;
  uint8_t operandCount;
  bool completesReduction;
  bool needsBarrier;  // It must wait for all warps to finish the steps before it. See findBarriers().
};

struct ProgramStep {
  StepHead head;
  uint8_t operands[kMaxOperands];  // Sources, then destinations.
};

// A range together with the size of its buffer, which is where it wraps round.
struct BoundRange {
  ChunkRange range;
  int32_t bufferChunks = 1;

  TUTTI_HOST_DEVICE int at(int index) const { return range.at(index, bufferChunks); }
};

// What a step has beyond its head, in a program that is not plain.
struct StepRanges {
  BoundRange chunks;
  BoundRange operands[kMaxOperands];
};

// One channel's scratch buffer. Each chunk has room for one pass.
struct Scratch {
  std::byte* data = nullptr;
  uint32_t chunkPitch = 0;
};

// The general kernel's program is an array of these, indexed by [channel][lane].
struct alignas(16) LaneProgram {
  const ProgramStep* steps;
  int32_t stepCount;
  uint32_t sendingPorts;  // A bit a port.
  LinkEnd ports[kMaxLanePorts];
  const StepRanges* ranges;  // One for each step. Null if the program is plain.
  Scratch scratch;
  int32_t mostOperands;  // Of any of its steps.
};

// The all-pairs kernels need no steps. Their program is an array of these, indexed by [channel][to or from][rank],
// which serves every collective.
struct alignas(16) AllPairsPort {
  LinkEnd end;
  uint64_t position;   // In place of the end's own, which would be one more trip to memory.
  uint64_t peerCount;  // As last seen.
};
inline constexpr int kMaxAllPairsRanksOnGpus = 256;

// Says where peers see a buffer. It is in the executor's memory, is read when the work runs, and has a word for each
// rank: zero if that rank cannot address the buffer, else kMapped plus its address there less its address here.
using PeerOffsets = const uint64_t*;
inline constexpr uint64_t kMapped = 1;

enum class CallKind : uint8_t {
  transfer,  // A Send or a Recv.
  rooted,
  unrooted,  // No rank can finish it before all have entered it.
};

// What a collective's number adds to its signature. Such terms can be added up, and wrap as the numbers do.
TUTTI_HOST_DEVICE constexpr uint64_t signatureTerm(uint32_t number) { return uint64_t{number} << 32; }

// One rank's part in one call. Each channel takes the same bytes of every chunk, and walks them in slices.
struct Work {
  void* program;  // In the executor's memory: an array of LaneProgram, AllPairsPort or HostLane.
  const std::byte* input;
  std::byte* output;
  uint64_t chunkBytes;
  uint64_t totalBytes;  // Of all chunks. The last ones may be short, or empty.
  uint64_t channelBytes;
  uint64_t signature;  // For the call tags of the slots.
  Reduction reduction;
  // Only for an all-pairs schedule. The offsets are null for a buffer that no peer can address.
  AllPairsRoles roles;
  const uint8_t* sourcePlaces;  // See AllPairsShape. Null for rank order.
  PeerOffsets inputOffsets;
  PeerOffsets outputOffsets;
  uint32_t sliceBytes;
  // All-pairs LL works of one launch may share a slot if they have the same key, and it is not 0. See
  // all_pairs/works.cuh.
  uint16_t bundleKey;
  uint8_t firstChannel;  // Among those of the program.
  uint8_t channels;
  // The thread blocks that run it. If they are fewer than the channels, each takes several in turn. A collective's
  // block is the one that has its channel's number, but the two ends of a transfer may choose theirs differently.
  uint8_t firstBlock;
  uint8_t blocks;
  uint8_t lanes;
  uint8_t busyLanes;  // A bit for each lane that has steps on some channel.
  Protocol protocol;
  bool inputIsOneChunk;
  bool outputIsOneChunk;
  // Each step handles one chunk, under its own number, with no scratch, barrier or fp32 sum. That is all that Ring and
  // Tree need, and a GPU has a leaner kernel for it.
  bool isPlain;
  bool joinsPrevious;     // It is a transfer that should not wait for the work before it to finish.
  Shots shots;            // None unless the schedule is lowered as all-pairs.
  ZeroCopyMode zeroCopy;  // Unless it is none, the work opens with a BufferExchange. It is the same on all ranks.
  CallKind kind;

  // `channel` counts from firstChannel.
  template <class Lane>
  TUTTI_HOST_DEVICE const Lane& laneProgram(int channel, int lane) const {
    return static_cast<const Lane*>(program)[(firstChannel + channel) * lanes + lane];
  }
  TUTTI_HOST_DEVICE bool hasBlock(unsigned block) const { return block - firstBlock < blocks; }
  int blockOf(int channel) const { return firstBlock + channel % blocks; }
  // Whether a rank's output has chunks that other ranks compute. If not, all that it needs is in their inputs.
  TUTTI_HOST_DEVICE bool gathersResults() const { return !inputIsOneChunk && !outputIsOneChunk && !roles.isAllToAll(); }
  // A Broadcast's root takes nothing from its peers. In place, a peer that withdrew could otherwise spoil its input.
  TUTTI_HOST_DEVICE bool isOnlySource(int rank) const {
    return gathersResults() && roles.sources.count == 1 && roles.sources.first == rank;
  }
  TUTTI_HOST_DEVICE int placeInSum(int rank) const { return sourcePlaces == nullptr ? rank : sourcePlaces[rank]; }
  TUTTI_HOST_DEVICE const std::byte* inputAt(int chunk, uint64_t offset) const {
    return input + (inputIsOneChunk ? 0 : chunk * chunkBytes) + offset;
  }
  TUTTI_HOST_DEVICE std::byte* outputAt(int chunk, uint64_t offset) const {
    return output + (outputIsOneChunk ? 0 : chunk * chunkBytes) + offset;
  }
};

// A step is done for this many slices, a *pass*, before the lane goes on to the next step. So while one slice is being
// announced to the peer, others are being moved. Each slice of a message takes one slot.
inline constexpr int kSlicesPerStep = 4;

// The order in which a lane works through its channel's range: pass by pass, step by step, slice by slice.
class SliceCursor {
 public:
  TUTTI_HOST_DEVICE SliceCursor(const Work& work, int channel, int stepCount)
      : work_(work),
        stepCount_(stepCount),
        pass_(channel * work.channelBytes),
        offset_(pass_),
        end_(stepCount == 0 ? 0 : smaller(pass_ + work.channelBytes, work.chunkBytes)) {}

  TUTTI_HOST_DEVICE bool done() const { return pass_ >= end_; }
  TUTTI_HOST_DEVICE int step() const { return step_; }
  TUTTI_HOST_DEVICE uint64_t offset() const { return offset_; }
  TUTTI_HOST_DEVICE uint32_t offsetInPass() const { return static_cast<uint32_t>(offset_ - pass_); }

  // Zero where the slice lies past the end of a short chunk. Both ends of a link then skip it.
  TUTTI_HOST_DEVICE uint32_t bytes(int chunk) const {
    const uint64_t start = chunk * work_.chunkBytes + offset_;
    if (start >= work_.totalBytes) return 0;
    return static_cast<uint32_t>(smaller(smaller(work_.sliceBytes, end_ - offset_), work_.totalBytes - start));
  }

  // How many more times this step is sure to come for a chunk, with no other in between: until the end of the pass, or
  // of the channel's range if it is the only step.
  TUTTI_HOST_DEVICE uint64_t certainRepeats(int chunk) const {
    const uint64_t end = smaller(stepCount_ == 1 ? end_ : passEnd(), work_.totalBytes - chunk * work_.chunkBytes);
    return (end - offset_ - 1) / work_.sliceBytes;
  }

  TUTTI_HOST_DEVICE void advance() {
    offset_ += work_.sliceBytes;
    if (offset_ < passEnd()) return;
    offset_ = pass_;
    if (++step_ == stepCount_) nextPass();
  }

  // A GPU looks at several places of a pass at once, with these.
  TUTTI_HOST_DEVICE int slicesInPass() const {
    const auto bytes = static_cast<uint32_t>(passEnd() - pass_);
    int slices = 1;
    for (uint32_t each = 1; each < kSlicesPerStep; ++each) slices += bytes > each * work_.sliceBytes ? 1 : 0;
    return slices;
  }
  TUTTI_HOST_DEVICE void moveInPass(int step, uint32_t slice) {
    step_ = step;
    offset_ = pass_ + uint64_t{slice} * work_.sliceBytes;
  }
  TUTTI_HOST_DEVICE void nextPass() {
    step_ = 0;
    offset_ = pass_ = passEnd();
  }

 private:
  TUTTI_HOST_DEVICE uint64_t passEnd() const {
    return smaller(pass_ + uint64_t{kSlicesPerStep} * work_.sliceBytes, end_);
  }
  TUTTI_HOST_DEVICE static uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

  const Work& work_;
  int stepCount_;
  int step_ = 0;
  uint64_t pass_;
  uint64_t offset_;
  uint64_t end_;
};

}  // namespace tutti
