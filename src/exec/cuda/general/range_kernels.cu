// The instances of the general kernel that run schedules with ranges, scratch, barriers or fp32 sums.
#include "exec/cuda/general/kernel.cuh"

namespace tutti {

Kernel<ManyWorks> rangeKernel(bool hasFewRegisters) {
  return hasFewRegisters ? runWorks<ManyWorks, kMaxBlockWarps, true> : runWorks<ManyWorks, kHalfBlockWarps, true>;
}

Kernel<ManyWorks> tracedRangeKernel() { return runWorks<ManyWorks, kMaxBlockWarps, true, LaneTracer>; }

}  // namespace tutti
