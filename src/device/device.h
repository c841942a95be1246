// Device, the interface to the memory in which a rank's buffers live: that of a GPU on the cuda back end, or of the
// process on the host back end. The layers above use both through this interface. backend.h opens one.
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

// Shared ownership of a piece of memory. The pointer is the address at which the device sees it.
using Memory = std::shared_ptr<std::byte>;

// Returns zeroed, page-aligned memory that is private to this process.
Memory allocateHostMemory(size_t bytes);

// One whole allocation of the application, as another rank of the node can map it. See ipc_allocation.h.
struct IpcAllocation {
  const std::byte* base;
  size_t bytes;
  std::string handle;  // Another process passes this to importAllocation().
  Memory owner;        // If Tutti made the allocation, this keeps it alive, so that its addresses are not reused.
};

// What other ranks need to know about a device. On the host back end, only the first two fields are set.
struct DeviceInfo {
  Backend backend = Backend::host;
  int ordinal = 0;
  std::string uuid;
  int64_t busId = 0;
  int multiprocessors = 0;
  std::vector<std::string> reachable;  // The UUIDs of the other GPUs to which this one has peer access.
};

// No method waits for the application's streams, and all may be called while a graph is being captured.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;

  // Makes this the current device of the calling thread, for good. Only threads that Tutti started may call it.
  virtual void adoptThread() const {}

  // Returns zeroed memory. On a GPU it can be passed to exportMemory().
  virtual Memory allocate(size_t bytes) const = 0;
  // Copies host bytes into this device's memory, and returns when they have arrived.
  virtual void write(std::byte* destination, std::span<const std::byte> source) const = 0;

  // Pins host memory and maps it into this device. The result is its address on the device.
  virtual Memory pin(const Memory& host, size_t bytes) const = 0;

  // Enables peer access from this device to another device of the same process.
  virtual void reach(int /*ordinal*/) const {}

  // Exports memory from allocate() as a CUDA IPC handle, which another process imports to map it. These throw on the
  // host.
  virtual std::string exportMemory(const Memory& memory) const;
  virtual Memory importMemory(const std::string& handle) const;

  // Frees the memory whose release was deferred, if that is safe now. Call it after a communicator has dropped its
  // memory. cuda_release.h says why releases are deferred.
  virtual void releaseDropped() const noexcept {}

  // Allocates for ncclMemAlloc. Unlike that of allocate(), this memory is freed as soon as it is dropped.
  virtual Memory allocateForUser(size_t bytes) const = 0;

  // Checks that this device can use `bytes` bytes at `buffer`. Returns an empty string if so, and otherwise the reason,
  // worded to follow the buffer's name: "is a host pointer, but ...".
  virtual std::string findFault(const void* /*buffer*/, size_t /*bytes*/) const { return {}; }
};

// In place of an ordinal, this means the calling thread's current CUDA device.
inline constexpr int kCurrentDevice = -1;

}  // namespace tutti
