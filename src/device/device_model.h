// What kind of GPU or CPU a device is.
#pragma once

#include "device/device.h"

namespace tutti {

// Such as "NVIDIA H100 80GB HBM3". It asks the driver or the kernel each time.
std::string modelOf(const DeviceInfo& device);

}  // namespace tutti
