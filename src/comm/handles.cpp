#include "comm/handles.h"

#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "base/error.h"
#include "base/fork.h"

namespace tutti {
namespace {

constexpr uintptr_t kHandleStep = 16;
constexpr uintptr_t kHandleBase = 0x7700'0000'0000;
constinit std::atomic<uintptr_t> lastCommHandle = kHandleBase;

struct alignas(128) Shard {
  std::mutex mutex;
  std::unordered_map<ncclComm_t, CommunicatorPtr> live;
};

// Every API call looks up its handle. Consecutive handles fall in different shards, so that the threads of different
// ranks share no lock or cache line.
struct Handles {
  uintptr_t lastInherited = lastCommHandle;  // Those up to this one were made before a fork.
  std::array<Shard, 256> shards;
};

Shard& shardOf(ncclComm_t handle) {
  auto& shards = perProcess<Handles>().shards;
  return shards[reinterpret_cast<uintptr_t>(handle) / kHandleStep % shards.size()];
}

}  // namespace

ncclComm_t newHandle() {
  perProcess<Handles>();  // It must exist before this process's first handle does.
  return reinterpret_cast<ncclComm_t>(lastCommHandle += kHandleStep);
}

void publishHandle(ncclComm_t handle, CommunicatorPtr communicator) {
  Shard& shard = shardOf(handle);
  const std::scoped_lock lock(shard.mutex);
  shard.live[handle] = std::move(communicator);
}

void forgetHandle(ncclComm_t handle) {
  Shard& shard = shardOf(handle);
  const std::scoped_lock lock(shard.mutex);
  shard.live.erase(handle);
}

CommunicatorPtr findCommunicator(ncclComm_t handle) {
  if (handle == nullptr) throw Error(ncclInvalidArgument, "comm is null.");
  Shard& shard = shardOf(handle);
  const std::scoped_lock lock(shard.mutex);
  const auto found = shard.live.find(handle);
  if (found != shard.live.end()) return found->second;
  if (const auto number = reinterpret_cast<uintptr_t>(handle);
      number > kHandleBase && number <= perProcess<Handles>().lastInherited)
    throw Error(ncclInvalidUsage, "comm belongs to the process that this one was forked from, and serves only there.");
  throw Error(ncclInvalidArgument,
              fmt::format("comm {} is not a live communicator. It has been destroyed or aborted, or never was one.",
                          static_cast<void*>(handle)));
}

std::vector<CommunicatorPtr> liveCommunicators() {
  std::vector<CommunicatorPtr> all;
  for (Shard& shard : perProcess<Handles>().shards) {
    const std::scoped_lock lock(shard.mutex);
    for (const auto& [handle, communicator] : shard.live) all.push_back(communicator);
  }
  return all;
}

}  // namespace tutti
