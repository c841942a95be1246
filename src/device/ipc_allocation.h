// An application's memory, as something that the other ranks of a node can address.
#pragma once

#include <string>

#include "device/device.h"

namespace tutti {

// The allocation that holds the range. If that is not of a kind that can be lent, this throws and says so.
IpcAllocation findIpcAllocation(const Device& device, const void* buffer, size_t bytes);
Memory importAllocation(const Device& device, const std::string& handle);

// Like Device::write(), for words that an executor may be reading meanwhile.
void writeWords(const Device& device, std::byte* destination, std::span<const uint64_t> words);

// The host's ncclMemAlloc. It is lendable unless the system refuses us the files for that.
Memory allocateIpcHostMemory(size_t bytes);

}  // namespace tutti
