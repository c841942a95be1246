// The instances of the general kernel that run schedules with ranges, scratch, barriers or fp32 sums.
#include "exec/cuda/general/kernel.cuh"

namespace tutti {

Kernel<kMaxWorksPerLaunch> rangeKernel(Density density) {
  return density == Density::onePerMultiprocessor ? runWorks<kMaxWorksPerLaunch, 1, true>
                                                  : runWorks<kMaxWorksPerLaunch, 2, true>;
}

Kernel<kMaxWorksPerLaunch> tracedRangeKernel() { return runWorks<kMaxWorksPerLaunch, 2, true, LaneTracer>; }

}  // namespace tutti
