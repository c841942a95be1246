// How a dispatcher's warp looks at several copy ops at once.
//
// A lone warp takes about 3 ns an instruction, so to work out one op takes longer than a hop. But a step has few
// operands. The warp is therefore divided into *teams* of 4, 8 or 16 threads, which work out a *batch* of ops side by
// side: a team for each op, and a thread for each of its operands.
#pragma once

#include "exec/cuda/wait.cuh"

namespace tutti {

class OpTeam {
 public:
  __device__ explicit OpTeam(int mostOperands) : shift_(mostOperands <= 4 ? 2 : mostOperands <= 8 ? 3 : 4) {
    static_assert(kMaxOperands == 16);
  }

  __device__ int teams() const { return kWarpThreads >> shift_; }
  __device__ int number() const { return threadInWarp() >> shift_; }
  __device__ int operand() const { return threadInWarp() & (size() - 1); }
  __device__ bool isLeader() const { return operand() == 0; }
  __device__ bool isLedBy(int thread) const { return thread >> shift_ == number(); }

  // The whole warp votes, and each thread learns the outcome in its own team.
  __device__ bool any(bool vote) const {
    return (__ballot_sync(kWholeWarp, vote) >> (number() << shift_) & ((1U << size()) - 1)) != 0;
  }
  __device__ uint32_t sum(uint32_t term) const {
#pragma unroll 1
    for (int distance = 1; distance < size(); distance *= 2) term += __shfl_xor_sync(kWholeWarp, term, distance);
    return term;
  }

 private:
  __device__ int size() const { return 1 << shift_; }

  int shift_;
};

// Walks a lane's ops in the order of SliceCursor, a batch at a time, and stands at that of the thread's own team. A
// batch ends with its pass.
class BatchCursor {
 public:
  __device__ BatchCursor(const Work& work, int channel, int stepCount, OpTeam team)
      : slice_(work, channel, stepCount), team_(team), stepCount_(stepCount) {
    settle();
  }

  __device__ bool done() const { return slice_.done(); }
  // If not, the batch is too short to have an op for this team, which then stands at the first of the pass.
  __device__ bool hasOp() const { return first_ + team_.number() < opsInPass_; }
  __device__ const SliceCursor& slice() const { return slice_; }

  __device__ void advance() {
    first_ += team_.teams();
    if (first_ >= opsInPass_) {
      first_ = 0;
      slice_.nextPass();
    }
    settle();
  }

 private:
  __device__ void settle() {
    static_assert(kSlicesPerStep == 4);
    const int slices = slice_.slicesInPass();
    opsInPass_ = slices * stepCount_;
    const uint32_t op = hasOp() ? first_ + team_.number() : 0;
    const uint32_t step = slices == 3 ? op / 3 : op >> slices / 2;
    slice_.moveInPass(static_cast<int>(step), op - step * slices);
  }

  SliceCursor slice_;
  OpTeam team_;
  int stepCount_;
  int opsInPass_ = 0;
  int first_ = 0;
};

}  // namespace tutti
