// Where a rank's buffers live: a GPU, or the host. The layers above do not care which.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tutti {

enum class Backend { host, cuda };

constexpr const char* nameOf(Backend backend) { return backend == Backend::cuda ? "cuda" : "host"; }

// A share in a piece of memory, as the address at which a device sees it.
using Memory = std::shared_ptr<std::byte>;

// Zeroed, page-aligned memory of this process.
Memory allocateHostMemory(size_t bytes);

// One whole allocation.
struct IpcAllocation {
  const std::byte* base;
  size_t bytes;
  std::string handle;  // For another process's importAllocation().
  Memory share;        // If the allocation is ours, this keeps its addresses from being used again.
};

// What other ranks need to know of a device. On the host, all but the first two fields are empty.
struct DeviceInfo {
  Backend backend = Backend::host;
  int ordinal = 0;
  std::string uuid;
  int64_t busId = 0;
  int multiprocessors = 0;
  std::vector<std::string> reachable;  // The other GPUs whose memory this one can address.
};

// No method waits for the application's streams, and all may be called while a graph is being captured.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;

  // Makes this the device of one of our own threads.
  virtual void adoptThread() const {}

  // Zeroed memory that can be exported.
  virtual Memory allocate(size_t bytes) const = 0;
  virtual void write(std::byte* destination, std::span<const std::byte> source) const = 0;

  // Makes host memory addressable from this device.
  virtual Memory pin(const Memory& host, size_t bytes) const = 0;

  // Makes the memory of another device of this process addressable from this one.
  virtual void reach(int /*ordinal*/) const {}

  // A handle by which another process can map memory from allocate(). Only GPUs have these.
  virtual std::string exportMemory(const Memory& memory) const;
  virtual Memory importMemory(const std::string& handle) const;

  // Called after a communicator has dropped its memory. See cuda_release.h.
  virtual void releaseDropped() const noexcept {}

  // The memory of ncclMemAlloc. Dropping it frees it at once.
  virtual Memory allocateForUser(size_t bytes) const = 0;

  // Why this device could not use `bytes` bytes at `buffer`, as the end of a sentence. Empty if it could.
  virtual std::string findFault(const void* /*buffer*/, size_t /*bytes*/) const { return {}; }
};

inline constexpr int kCurrentDevice = -1;

}  // namespace tutti
