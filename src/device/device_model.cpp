#include "device/device_model.h"

#include <fstream>

#include "base/text.h"
#include "device/cuda_device.h"

namespace tutti {

std::string modelOf(const DeviceInfo& device) {
  if constexpr (TUTTI_WITH_CUDA) {
    if (device.backend == Backend::cuda) return gpuModel(device.ordinal);
  }
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const std::string_view value = trim(std::string_view(line).substr(line.find(':') + 1));
    if (line.starts_with("model name")) return std::string(value);
    if (line.starts_with("CPU part")) return "Arm CPU " + std::string(value);
  }
  return "a CPU of unknown model";
}

}  // namespace tutti
