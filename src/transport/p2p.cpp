// P2P: segments in a rank's own memory, which the peer addresses directly.
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/process.h"
#include "bootstrap/encoding.h"
#include "transport/segment.h"

namespace tutti {
namespace {

// A ticket is a number in this table, and not an address, because the rank that made the offer may since have aborted.
struct Offers {
  std::mutex mutex;
  uint64_t lastNumber = 0;
  std::map<uint64_t, Memory> byNumber;
};

class Offer {
 public:
  explicit Offer(const Memory& memory) {
    auto& offers = processWide<Offers>();
    const std::scoped_lock lock(offers.mutex);
    number_ = ++offers.lastNumber;
    offers.byNumber[number_] = memory;
  }
  Offer(const Offer&) = delete;
  ~Offer() {
    auto& offers = processWide<Offers>();
    const std::scoped_lock lock(offers.mutex);
    offers.byNumber.erase(number_);
  }

  uint64_t number() const { return number_; }

 private:
  uint64_t number_;
};

}  // namespace

Segment shareInProcess(Memory memory) {
  const auto offer = std::make_shared<Offer>(memory);
  return {std::move(memory), toBytes(offer->number()), offer};
}

Memory openInProcess(const std::string& connectInfo) {
  auto& offers = processWide<Offers>();
  const std::scoped_lock lock(offers.mutex);
  const auto found = offers.byNumber.find(fromBytes<uint64_t>(connectInfo));
  if (found == offers.byNumber.end()) throw Error(ncclRemoteError, "The peer ended its communicator.");
  return found->second;
}

Segment makeIpcSegment(const Device& device, size_t bytes) {
  const Memory memory = device.allocate(bytes);
  return {memory, device.exportMemory(memory)};
}

}  // namespace tutti
