// Chooses between the two back ends, cuda and host, and opens a Device of either.
#pragma once

#include <memory>
#include <string>

#include "base/settings/settings.h"
#include "device/device.h"

namespace tutti {

// Returns the back end that TUTTI_BACKEND names. If that is unset, it returns cuda when a GPU is visible.
Backend chooseBackend(const Settings& settings);

// Returns how many GPUs are visible. Throws if the machine has one that CUDA cannot use.
int countGpus();

// `ordinal` is the CUDA device number. On the host back end it is only a number to report.
std::shared_ptr<Device> openDevice(Backend backend, int ordinal = kCurrentDevice);

// Returns the name of the GPU or CPU, such as "NVIDIA H100 80GB HBM3". The answer is not cached.
std::string modelOf(const DeviceInfo& device);

}  // namespace tutti
