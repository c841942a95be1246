// What NVIDIA's driver knows of the GPUs. NVML and CUDA are looked up at run time, so neither need be installed.
#pragma once

#include <optional>
#include <vector>

#include "topo/node.h"

namespace tutti::topo {

struct DriverGpu {
  PciDevice pci;  // Its `cpu` and `parent` are not set, because the driver does not know the PCIe tree.
  Gpu gpu;
};

// Returns the GPUs. NVML lists all that the container has, and those that CUDA does not show to this process are marked
// `hidden`. Either library alone is enough, and there is no result if neither answers. This creates no CUDA context and
// does not change the current device.
std::optional<std::vector<DriverGpu>> askGpuDriver();

}  // namespace tutti::topo
