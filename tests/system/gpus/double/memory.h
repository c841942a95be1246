// The double's address space. GPU memory has addresses at which the host faults, and its contents are kept elsewhere.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "base/posix.h"

namespace cuda_double {

enum class MemoryKind {
  allocated,
  opened,
  piece,
  pinned
};  // By cudaMalloc, cudaIpcOpenMemHandle, cuMemMap, or the host.

struct Region {
  MemoryKind kind;
  const std::byte* first;
  size_t bytes;
  int owner;                 // The GPU that holds it. For pinned memory, the one that registered it.
  unsigned grantedGpus = 0;  // A bit each. They have access besides those that peer access gives it to.
  std::shared_ptr<tutti::Mapping> contents;
  unsigned long long handle = 0;  // Of a piece.
  unsigned long long id = 0;
  int opens = 0;
  tutti::FileDescriptor file{-1};  // Of legacy IPC. Importers hold a shared lock on it.
};

Region* regionAt(const void* address);

// Ends the process unless the GPU may address all of the range. Returns the region that holds its first byte.
Region& requireAddressable(int gpu, const void* address, size_t bytes, std::string_view what);

// The same, and returns where this process keeps the contents.
std::byte* contentsOf(int gpu, const void* address, size_t bytes, std::string_view what);

}  // namespace cuda_double
