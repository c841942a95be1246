// Lets the other ranks of a node map an application's buffer, as zero copy needs. The owner exports the whole
// allocation that holds the buffer, and a peer imports it by its handle. On a GPU this is CUDA IPC, and works for
// memory from cudaMalloc. On the host it works for memory from ncclMemAlloc, which lies in shared memory files.
#pragma once

#include <string>

#include "device/device.h"

namespace tutti {

// Returns the allocation that holds the range. If that cannot be exported, it throws an error that says why.
IpcAllocation findIpcAllocation(const Device& device, const void* buffer, size_t bytes);
// Maps the allocation of another process, given its IpcAllocation::handle.
Memory importAllocation(const Device& device, const std::string& handle);

// Like Device::write(), but no word is ever seen half written, so an executor may read them meanwhile.
void writeWords(const Device& device, std::byte* destination, std::span<const uint64_t> words);

// Allocates for ncclMemAlloc on the host. If the system refuses a shared memory file, it returns private memory, which
// works as a buffer but cannot be exported.
Memory allocateIpcHostMemory(size_t bytes);

}  // namespace tutti
