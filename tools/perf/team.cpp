#include "perf/team.h"

#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "common/failure.h"

namespace tutti::perf {

// The header of the mapping that the local workers share. The values of an all-gather follow it.
struct Team::SharedState {
  std::atomic<uint64_t> arrivals{0};

  char* values() { return reinterpret_cast<char*>(this + 1); }
};

std::vector<Team> Team::make(int locals, Peers& peers) {
  const size_t bytes = sizeof(SharedState) + peers.size() * locals * kMaxValueBytes;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail(Exit::internal, "cannot map memory for the workers: {}", std::strerror(errno));
  const std::shared_ptr<SharedState> state(new (memory) SharedState,
                                           [bytes](SharedState* mapping) { munmap(mapping, bytes); });

  std::vector<Team> members;
  members.reserve(locals);
  for (int local = 0; local < locals; ++local) members.push_back(Team(state, peers, local, locals));
  return members;
}

// The barrier spins and yields, but never sleeps. Workers start their clocks as they leave it, and waking a thread
// takes longer than a small collective does.
void Team::localBarrier() {
  const uint64_t everyone = (state_->arrivals.fetch_add(1) / locals_ + 1) * locals_;
  while (state_->arrivals.load() < everyone) std::this_thread::yield();
}

// Replaces the local workers' values in shared memory, of `bytes` each, by those of all workers of the job.
void Team::exchangeWithPeers(size_t bytes) {
  if (peers_->size() == 1) return;
  if (local_ == 0) peers_->concatenate({state_->values(), locals_ * bytes}).copy(state_->values(), std::string::npos);
  localBarrier();
}

void Team::barrier() {
  localBarrier();
  exchangeWithPeers(0);
}

void Team::exchange(const void* mine, void* all, size_t bytes) {
  std::memcpy(state_->values() + local_ * bytes, mine, bytes);
  localBarrier();
  exchangeWithPeers(bytes);
  std::memcpy(all, state_->values(), peers_->size() * locals_ * bytes);
  localBarrier();
}

}  // namespace tutti::perf
