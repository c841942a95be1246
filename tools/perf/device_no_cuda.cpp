// Replaces device_cuda.cpp in a build without nvcc, and reports that there are no GPUs.
#include "common/failure.h"
#include "perf/device.h"

namespace tutti::perf {

constexpr char kNoCuda[] = "these tools were built without CUDA";

std::unique_ptr<Device> makeCudaDevice(int /*gpu*/) { failWith(Exit::unsupported, kNoCuda); }

DeviceInfo describeGpu(int /*gpu*/) { failWith(Exit::unsupported, kNoCuda); }

int countGpus(std::string& whyNone) {
  whyNone = kNoCuda;
  return 0;
}

}  // namespace tutti::perf
