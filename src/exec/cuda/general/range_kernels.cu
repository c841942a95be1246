// The instances of the general kernel that run schedules with ranges, scratch, barriers or fp32 sums.
#include "exec/cuda/general/kernel.cuh"

namespace tutti {

Kernel<ManyWorks> rangeKernel(Density density) {
  return density == Density::onePerMultiprocessor ? runWorks<ManyWorks, 1, true> : runWorks<ManyWorks, 2, true>;
}

Kernel<ManyWorks> tracedRangeKernel() { return runWorks<ManyWorks, 2, true, LaneTracer>; }

}  // namespace tutti
