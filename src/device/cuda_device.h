// A GPU as a Device. Defined only in a build with CUDA.
#pragma once

#include "device/device.h"

namespace tutti {

// Throws if the machine has an NVIDIA GPU that CUDA cannot use, so that it never passes for a machine without one.
bool isGpuVisible();

std::shared_ptr<Device> openCudaDevice(int ordinal);
std::string gpuModel(int ordinal);

// Only for the memory of cudaMalloc. Neither CUDA IPC nor peer access covers that of cuMemCreate or of a pool.
IpcAllocation findIpcAllocationOnGpu(int ordinal, const void* buffer);

}  // namespace tutti
