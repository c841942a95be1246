// Device, the interface to the memory in which a rank's buffers live: that of a GPU on the cuda back end, or of the
// process on the host back end. The layers above use both through this interface. backend.h opens one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "base/wait_limit.h"

namespace tutti {

enum class Backend { host, cuda };

constexpr const char* nameOf(Backend backend) { return backend == Backend::cuda ? "cuda" : "host"; }

// Shared ownership of a piece of memory. The pointer is the address at which the device sees it.
using Memory = std::shared_ptr<std::byte>;

// Returns zeroed, page-aligned memory that is private to this process.
Memory allocateHostMemory(size_t bytes);

// The unit in which other ranks can map memory: a whole allocation, or for memory of cuMemCreate, whole pieces.
struct Allocation {
  std::span<const std::byte> memory;
  // It is from cudaMalloc. Other processes must then unmap it before it is freed, and may fail to map it from another
  // PID namespace.
  bool usesLegacyIpc = false;
  uint64_t id = 0;  // On a GPU, no other allocation of the process has had it, even at the same address.
  Memory owner;     // On the host, this keeps it alive, so that its addresses are not reused.
};

struct ExportedMemory {
  std::string handle;           // Another process passes this to importMemory().
  std::shared_ptr<void> offer;  // Keeps the handle valid. The owner may drop it once its peers have imported.
};

// What other ranks need to know about a device. On the host back end, only the first two fields are set.
struct DeviceInfo {
  Backend backend = Backend::host;
  int ordinal = 0;
  std::string uuid;
  int64_t busId = 0;
  int multiprocessors = 0;
};

// After an abort, nothing may wait for work that Tutti cannot end. And in the background, the application has promised
// nothing about its graphs.
enum class Urgency { usual, abort, background };

// Only awaitAllWork() waits for the application's streams, and all may be called while a graph is being captured.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;

  // Makes this the current device of the calling thread, for good. Only threads that Tutti started may call it.
  virtual void adoptThread() const {}
  // Calls `step` with this as the current device, for code that is not Tutti's.
  virtual void whileCurrent(const std::function<void()>& step) const { step(); }
  virtual void awaitAllWork() const {}

  // Returns zeroed memory.
  virtual Memory allocate(size_t bytes) const = 0;
  // The same, on another GPU that this one can write to, and without a context there. Null if that cannot be had.
  virtual Memory allocateOn(const DeviceInfo& /*other*/, size_t /*bytes*/) const { return nullptr; }
  // The same, for another process to import. Either of the two may then drop it first. Only a GPU has this.
  virtual std::pair<Memory, ExportedMemory> allocateExported(size_t bytes) const;
  // Copies host bytes into this device's memory, and returns when they have arrived.
  virtual void write(std::byte* destination, std::span<const std::byte> source) const = 0;
  // The same, but no word is ever seen half written, so an executor may read them meanwhile.
  virtual void writeWords(std::byte* destination, std::span<const uint64_t> words) const = 0;

  // The reverse of write().
  virtual void read(std::span<std::byte> destination, const std::byte* source) const = 0;

  // The unit in which allocate() takes memory.
  virtual size_t pageBytes() const = 0;
  // Memory of allocate() or importMemory() may be able to give its pages back and keep its addresses. Each of these
  // takes the whole of such memory, and nothing may be using it. Pages are free once all who map them have dropped
  // them.
  virtual bool canDropPages(const std::byte* memory) const = 0;
  virtual void dropPages(std::span<std::byte> memory) const = 0;
  // These give it new pages, which are zeroed or those of another process's exportMemory().
  virtual void restorePages(std::span<std::byte> /*memory*/) const {}
  virtual void importPages(std::byte* /*memory*/, const std::string& /*handle*/, const WaitLimit& /*limit*/) const {}

  // Pins host memory and maps it into this device. The result is its address on the device.
  virtual Memory pin(const Memory& host, size_t bytes) const = 0;

  // Returns what holds the buffer. Throws an error that says why, if that is not memory that other ranks can map: on
  // the host it must be from ncclMemAlloc, and on a GPU from that, cudaMalloc or cuMemCreate.
  virtual Allocation findAllocation(std::span<const std::byte> buffer) const = 0;
  virtual ExportedMemory exportMemory(const Allocation& allocation) const = 0;
  virtual Memory importMemory(const std::string& handle, const WaitLimit& limit) const = 0;

  // Whether CUDA shows this process the other GPU, and says that this one cannot address it.
  virtual bool lacksPeerAccess(const DeviceInfo& /*other*/) const { return false; }
  // Another GPU of this process can use memory of allocate() after two steps. It enables peer access, once, and this
  // one grants it access to that memory. The first can wait for both GPUs, so it belongs in init.
  virtual void enablePeerAccess(int /*owner*/) const {}
  virtual void grantAccess(std::span<const std::byte> /*memory*/, int /*user*/) const {}

  // Frees the memory whose release was deferred, and returns false if that is not safe now. Call it after dropping
  // memory. cuda_release.h says why releases are deferred.
  virtual bool releaseDropped(Urgency /*urgency*/ = Urgency::usual) const noexcept { return true; }

  // Allocates for ncclMemAlloc. Unlike that of allocate(), this memory is freed as soon as it is dropped.
  virtual Memory allocateForUser(size_t bytes) const = 0;

  // Checks that this device can use `bytes` bytes at `buffer`. Returns an empty string if so, and otherwise the reason,
  // worded to follow the buffer's name: "is a host pointer, but ...".
  virtual std::string findFault(const void* /*buffer*/, size_t /*bytes*/) const { return {}; }
};

// In place of an ordinal, this means the calling thread's current CUDA device.
inline constexpr int kCurrentDevice = -1;

}  // namespace tutti
