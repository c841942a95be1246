// One end of a connection with its slots, for tests that hold both ends in one process.
#pragma once

#include "base/posix.h"
#include "transport/link.h"
#include "transport/net/ib/endpoint.h"

namespace test {

struct End {
  End(tutti::Network& network, bool sends, size_t bytesPerSlot, bool onGpu = false)
      : slotBytes(bytesPerSlot),
        memory(tutti::kSlots * slotBytes),
        connection(network.open({sends, 0, sends ? "rank 1 on b" : "rank 0 on a", slots(), onGpu})) {}

  std::span<std::byte> slots() const { return {memory.data(), memory.size()}; }
  std::span<std::byte> slot(uint64_t message) const {
    return slots().subspan(message % tutti::kSlots * slotBytes, slotBytes);
  }
  const std::vector<tutti::ib::QueuePair>& queuePairs() const {
    return dynamic_cast<tutti::ib::Endpoint&>(*connection).queuePairs();
  }

  size_t slotBytes;
  tutti::Mapping memory;
  std::unique_ptr<tutti::Connection> connection;
};

inline void join(const End& sender, const End& receiver) {
  sender.connection->connect(receiver.connection->handle(), {});
  receiver.connection->connect(sender.connection->handle(), {});
  sender.connection->finish({});
  receiver.connection->finish({});
}

}  // namespace test
