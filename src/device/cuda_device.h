// The Device of the cuda back end. These functions are defined only in a build with CUDA, so callers guard them with
// `if constexpr (TUTTI_WITH_CUDA)`.
#pragma once

#include "device/device.h"

namespace tutti {

// Returns whether CUDA shows this process a GPU. It throws if the machine has an NVIDIA GPU that CUDA cannot use, so
// that a broken driver never makes a job fall back to the host back end unnoticed.
int countCudaDevices();

// All communicators of a process that use one GPU get the same Device.
std::shared_ptr<Device> openCudaDevice(int ordinal);
std::string gpuModel(int ordinal);

// Returns the cudaMalloc allocation that holds `buffer`. It throws for memory from cuMemCreate or from a memory pool,
// because neither CUDA IPC handles nor cudaDeviceEnablePeerAccess cover such memory.
IpcAllocation findIpcAllocationOnGpu(int ordinal, const void* buffer);

}  // namespace tutti
