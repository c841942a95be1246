#include "device/device.h"

#include "base/error.h"
#include "base/posix.h"

namespace tutti {

std::string Device::exportMemory(const Memory& /*memory*/) const {
  throw Error(ncclInternalError, "Host memory is shared between processes by SHM, not exported.");
}

Memory Device::importMemory(const std::string& /*handle*/) const {
  throw Error(ncclInternalError, "Host memory is shared between processes by SHM, not imported.");
}

Memory allocateHostMemory(size_t bytes) {
  const auto mapping = std::make_shared<Mapping>(bytes);
  return {mapping, mapping->data()};
}

}  // namespace tutti
