// The P2P transport's segments, which lie in a rank's own memory and which the peer addresses directly.
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/fork.h"
#include "base/wire.h"
#include "transport/segment.h"

namespace tutti {
namespace {

// The segments that are waiting to be opened by another rank of this process. The connect info is a key into this table
// and not an address, because the owner may abort and free the memory before the peer opens it.
struct ExportTable {
  ProcessMutex mutex;
  uint64_t lastNumber = 0;
  std::map<uint64_t, Memory> byNumber;
};

class ExportEntry {
 public:
  explicit ExportEntry(const Memory& memory) {
    auto& table = processWide<ExportTable>();
    const std::scoped_lock lock(table.mutex);
    number_ = ++table.lastNumber;
    table.byNumber[number_] = memory;
  }
  ExportEntry(const ExportEntry&) = delete;
  ~ExportEntry() {
    auto& table = processWide<ExportTable>();
    const std::scoped_lock lock(table.mutex);
    table.byNumber.erase(number_);
  }

  uint64_t number() const { return number_; }

 private:
  uint64_t number_;
};

}  // namespace

Segment shareInProcess(Memory memory) {
  const auto entry = std::make_shared<ExportEntry>(memory);
  return {std::move(memory), toBytes(entry->number()), entry};
}

Memory openInProcess(const std::string& connectInfo) {
  auto& table = processWide<ExportTable>();
  const std::scoped_lock lock(table.mutex);
  const auto found = table.byNumber.find(fromBytes<uint64_t>(connectInfo));
  if (found == table.byNumber.end()) throw Error(ncclRemoteError, "The peer ended its communicator.");
  return found->second;
}

Segment makeIpcSegment(const Device& device, size_t bytes) {
  const Memory memory = device.allocate(bytes);
  return {memory, device.exportMemory(memory)};
}

}  // namespace tutti
