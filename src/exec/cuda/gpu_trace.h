// The tracks on which one rank's kernels record, and the GPU's clock as the trace needs it.
#pragma once

#include "device/device.h"
#include "trace/trace.h"

namespace tutti {

class GpuTrace {
 public:
  // The device must be current.
  GpuTrace(Trace& trace, const Device& device, int channels);

  // For KernelContext.
  const TraceRings* rings() const { return reinterpret_cast<const TraceRings*>(state_.get()); }

 private:
  Memory state_;  // In GPU memory: the TraceRings, and then their counts.
  Memory records_;
};

}  // namespace tutti
