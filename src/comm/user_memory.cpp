#include "comm/user_memory.h"

#include <map>

#include "base/fork.h"
#include "base/log.h"
#include "device/backend.h"

namespace tutti {
namespace {

struct Allocation {
  Memory memory;
  size_t bytes;
};

struct Allocations {
  ProcessMutex mutex;
  std::map<uintptr_t, Allocation> byAddress;
};

struct Range {
  uintptr_t start;
  size_t bytes;

  bool overlaps(const Range& other) const { return start < other.start + other.bytes && other.start < start + bytes; }
};

// The bytes from `address` to the end of the buffer from ncclMemAlloc that it lies in, or 0 if there is none.
size_t bytesAfter(uintptr_t address) {
  auto& allocations = processWide<Allocations>();
  const std::scoped_lock lock(allocations.mutex);
  auto found = allocations.byAddress.upper_bound(address);
  if (found == allocations.byAddress.begin()) return 0;
  --found;
  return std::max(found->first + found->second.bytes, address) - address;
}

// Describes how `range` runs past the end of a buffer from ncclMemAlloc, or returns an empty string. Unlike the
// device's check, this knows the exact size, and works on the host too.
std::string findOverrun(const Range& range) {
  const size_t held = bytesAfter(range.start);
  if (held == 0 || range.bytes <= held) return {};
  return fmt::format("holds {} bytes, but the call needs {}", held, range.bytes);
}

std::optional<Range> checkBuffer(const Communicator& communicator, const Call& call, const char* name,
                                 const void* buffer, const BufferShape& shape) {
  if (!shape.heldBy(communicator.rank(), call.root)) return std::nullopt;
  const Range range{reinterpret_cast<uintptr_t>(buffer), call.blockBytes * shape.blocks(communicator.ranks())};
  std::string fault = findOverrun(range);
  if (fault.empty()) fault = communicator.device()->findFault(buffer, range.bytes);
  if (!fault.empty()) throw Error(ncclInvalidArgument, fmt::format("{} {} {}.", name, buffer, fault));
  return range;
}

}  // namespace

void* allocateUserMemory(size_t bytes) {
  if (bytes == 0) return nullptr;
  const Memory memory = openDevice(chooseBackend(Settings::fromEnvironment()))->allocateForUser(bytes);
  logInfo(Subsystem::alloc, "ncclMemAlloc: {} bytes at {}", bytes, static_cast<void*>(memory.get()));
  auto& allocations = processWide<Allocations>();
  const std::scoped_lock lock(allocations.mutex);
  allocations.byAddress[reinterpret_cast<uintptr_t>(memory.get())] = {memory, bytes};
  return memory.get();
}

void freeUserMemory(void* buffer) {
  if (buffer == nullptr) return;
  auto& allocations = processWide<Allocations>();
  std::unique_lock lock(allocations.mutex);
  const auto taken = allocations.byAddress.extract(reinterpret_cast<uintptr_t>(buffer));
  lock.unlock();  // The memory is freed when `taken` goes, which may wait for a GPU.
  if (!taken)
    throw Error(ncclInvalidArgument,
                fmt::format("buffer {} did not come from ncclMemAlloc, or was already freed.", buffer));
}

bool isUserMemory(const void* buffer) { return bytesAfter(reinterpret_cast<uintptr_t>(buffer)) != 0; }

void checkBuffers(const Communicator& communicator, const Call& call) {
  const CollectiveInfo& about = info(call.collective);
  const std::optional<Range> send = checkBuffer(communicator, call, "sendbuff", call.input, about.input);
  const std::optional<Range> recv = checkBuffer(communicator, call, "recvbuff", call.output, about.output);
  if (!send || !recv || !send->overlaps(*recv)) return;
  if (call.collective == Collective::allToAll && communicator.ranks() > 1) {
    throw Error(ncclInvalidArgument, "sendbuff and recvbuff overlap, but AlltoAll has no in-place form.");
  }
  // For an in-place call, the smaller buffer must be this rank's block of the larger one. Equal ones must coincide.
  const auto ownBlock = static_cast<ptrdiff_t>(communicator.rank() * call.blockBytes);
  ptrdiff_t expected = 0;
  if (send->bytes < recv->bytes) expected = ownBlock;
  if (send->bytes > recv->bytes) expected = -ownBlock;
  const auto actual = static_cast<ptrdiff_t>(send->start - recv->start);
  if (actual != expected) {
    throw Error(ncclInvalidArgument, fmt::format("sendbuff and recvbuff overlap, but not in place: sendbuff is at "
                                                 "recvbuff{:+} bytes, and in place it would be at recvbuff{:+}.",
                                                 actual, expected));
  }
}

}  // namespace tutti
