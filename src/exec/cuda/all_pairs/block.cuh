// What the all-pairs kernels share: a block's part of a work, its ports, and the table of where data is.
//
// The whole block moves through a work together. Its first 2N threads are also *port threads*, one for each direction
// to each rank: they wait for that FIFO's counters, and tell the block in shared memory which slot is next.
#pragma once

#include "exec/cuda/call_count.cuh"
#include "exec/cuda/launch.cuh"
#include "exec/cuda/protocols.cuh"

namespace tutti {

// Four arrays of pointers in shared memory, each indexed by rank. The sources are in the order in which they are added.
class DataPtrTable {
 public:
  __device__ explicit DataPtrTable(int ranks) : ranks_(ranks) {}

  __device__ DataPtr* scatters() const { return all(); }
  __device__ DataPtr* sources() const { return all() + ranks_; }
  __device__ DataPtr* destinations() const { return all() + 2 * ranks_; }
  __device__ DataPtr* gathers() const { return all() + 3 * ranks_; }
  __device__ DataPtr* end() const { return all() + 4 * ranks_; }

  // A port is used up to twice for a slice: *early* to carry a contribution, and *late* to carry a result.
  __device__ DataPtr& ownEarly() const { return all()[threadIdx.x]; }
  // The same, for a work whose sums may be in another order than that of the ranks.
  __device__ DataPtr& ownEarly(const Work& work) const {
    const int source = static_cast<int>(threadIdx.x) - ranks_;
    return source < 0 ? ownEarly() : sources()[work.placeInSum(source)];
  }
  __device__ DataPtr& ownLate() const { return all()[2 * ranks_ + threadIdx.x]; }

 private:
  __device__ static DataPtr* all() {
    extern __shared__ DataPtr pointers[];
    return pointers;
  }

  int ranks_;
};

// A range of every chunk. Chunks may be short or empty, but a slot is sent for each all the same.
struct Slice {
  uint64_t offset;
  uint32_t length;

  __device__ static int chunkOf(const Work& work, int owner) { return work.shots == Shots::one ? 0 : owner; }

  __device__ uint32_t bytes(const Work& work, int owner) const {
    const uint64_t start = chunkOf(work, owner) * work.chunkBytes + offset;
    return start >= work.totalBytes ? 0 : min(uint64_t{length}, work.totalBytes - start);
  }
  __device__ std::byte* input(const Work& work, int owner) const {
    return const_cast<std::byte*>(work.inputAt(chunkOf(work, owner), offset));
  }
  __device__ std::byte* output(const Work& work, int owner) const {
    return work.outputAt(chunkOf(work, owner), offset);
  }
};

// This block's range of every chunk.
struct ChannelRange {
  uint64_t begin;
  uint64_t end;

  __device__ explicit ChannelRange(const Work& work)
      : begin((blockIdx.x - work.firstBlock) * work.channelBytes),
        end(min(begin + work.channelBytes, work.chunkBytes)) {}

  // Empty outside the range. An offset that has wrapped below zero is outside too.
  __device__ Slice sliceAt(const Work& work, uint64_t offset) const {
    const bool inside = offset >= begin && offset < end;
    return {offset, inside ? static_cast<uint32_t>(min(uint64_t{work.sliceBytes}, end - offset)) : 0};
  }
};

// A word that is to be stored, or awaited, at an address. It is void if that is null.
struct alignas(16) FlagWrite {
  uint64_t* at;
  uint64_t word;
};

// What a port thread remembers during a work. It is in shared memory, which leaves the registers to the data.
struct PortState {
  AllPairsPort port;
  FlagWrite callTag;  // In the header of the first slot.
  FlagWrite posts[2];
};

// They follow the table of pointers in shared memory.
__device__ __forceinline__ PortState* portStates(int ranks) {
  return reinterpret_cast<PortState*>(DataPtrTable(ranks).end());
}

// A thread's port. In a thread that has none, it is used neither early nor late.
class PortThread {
 public:
  __device__ PortThread(const KernelContext& context, const Work& work) : context_(context), work_(work) {
    if (!hasPort()) return;
    const AllPairsPort loaded = stored();
    mayStart_ = !isAbandoned(context);
    callCount_ = loadCallCount(context);
    port() = loaded;
    state().callTag.at = nullptr;
  }

  // Only the port threads ask, so that the other threads need not wait for the answer.
  __device__ bool mayStart() const { return mayStart_; }

  __device__ bool sends() const { return static_cast<int>(threadIdx.x) < context_.ranks; }
  __device__ int peer() const { return static_cast<int>(sends() ? threadIdx.x : threadIdx.x - context_.ranks); }
  __device__ bool hasPort() const { return peer() < context_.ranks && peer() != context_.rank; }
  __device__ bool hasPortTo() const { return hasPort() && sends(); }
  __device__ bool hasPortFrom() const { return hasPort() && !sends(); }

  // The rest is only for a thread that has a port.
  __device__ bool isUsedEarly() const {
    return sends() ? work_.roles.scatters.contains(peer()) : work_.roles.sources.contains(peer());
  }
  __device__ bool isUsedLate() const {
    return sends() ? work_.roles.destinations.contains(peer()) : work_.roles.gathers.contains(peer());
  }

  __device__ PortState& state() const { return portStates(context_.ranks)[threadIdx.x]; }
  __device__ AllPairsPort& port() const { return state().port; }

  __device__ SlotRef nextSlot(uint32_t bytes) const {
    const uint64_t count = ++port().position;
    return sends() ? port().end.sendSlot(count, context_.format, Protocol::simple, bytes)
                   : port().end.receiveSlot(count, context_.format, Protocol::simple);
  }

  __device__ uint64_t signature() const { return work_.signature + signatureTerm(callCount_); }
  __device__ FlagWrite callTagOf(const SlotRef& slot) const {
    return {slot.header(), port().end.callTag(port().position, signature())};
  }

  // Acquire: the block reads a slot after its tail, and overwrites one after its head.
  __device__ void refresh() const {
    port().peerCount = inSystem(*port().end.peerCount).load(cuda::memory_order_acquire);
  }

  // These return false if the communicator was stopped.
  __device__ bool awaitCount(uint64_t count) const {
    return port().peerCount >= count || spinUntil(
                                            context_,
                                            [&] {
                                              refresh();
                                              return port().peerCount >= count;
                                            },
                                            peer());
  }
  __device__ bool awaitCallTag(FlagWrite callTag) const {
    return spinUntil(
        context_, [&] { return inSystem(*callTag.at).load(cuda::memory_order_relaxed) == callTag.word; }, peer());
  }

  __device__ void close() const {
    if (!hasPort()) return;
    stored().position = port().position;
    stored().peerCount = port().peerCount;
  }

 private:
  __device__ AllPairsPort& stored() const {
    return static_cast<AllPairsPort*>(work_.program)[blockIdx.x * 2 * context_.ranks + threadIdx.x];
  }

  const KernelContext& context_;
  const Work& work_;
  uint32_t callCount_ = 0;
  bool mayStart_ = true;
};

// The warps take pieces of work in turn from the last, so the port threads' warps are the least busy.
__device__ __forceinline__ int warpCount() { return static_cast<int>(blockDim.x / kWarpThreads); }
__device__ __forceinline__ int warpFromLast() { return warpCount() - 1 - static_cast<int>(threadIdx.x / kWarpThreads); }

// Division by a variable is slow, but for small numbers that of floats is exact.
__device__ __forceinline__ int smallQuotient(int dividend, int divisor) {
  return static_cast<int>(__fdividef(static_cast<float>(dividend) + 0.5F, static_cast<float>(divisor)));
}

// Deals the pieces of each rank's slice to a team of warps. Piece p of every rank comes before piece p + 1 of any.
class PieceCursor {
 public:
  __device__ PieceCursor(RankRange ranks, int place, int warps) : ranks_(ranks), warps_(warps) { move(place); }

  __device__ int rank() const { return ranks_.first + index_; }
  __device__ uint32_t piece() const { return piece_; }
  __device__ void advance() { move(warps_); }

 private:
  __device__ void move(int distance) {
    index_ += distance;
    const int laps = smallQuotient(index_, ranks_.count);
    index_ -= laps * ranks_.count;
    piece_ += laps;
  }

  RankRange ranks_;
  int warps_;
  int index_ = 0;
  uint32_t piece_ = 0;
};

}  // namespace tutti
