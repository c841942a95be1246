#include "perf/team.h"

#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "common/failure.h"

namespace tutti::perf {

// The start of a shared mapping. The values of an exchange follow it.
struct Team::Board {
  std::atomic<uint64_t> arrivals{0};

  char* values() { return reinterpret_cast<char*>(this + 1); }
};

std::vector<Team> Team::make(int locals, Peers& peers) {
  const size_t bytes = sizeof(Board) + peers.size() * locals * kMaxValueBytes;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail(Exit::internal, "cannot map memory for the workers: {}", std::strerror(errno));
  const std::shared_ptr<Board> board(new (memory) Board, [bytes](Board* mapping) { munmap(mapping, bytes); });

  std::vector<Team> members;
  members.reserve(locals);
  for (int local = 0; local < locals; ++local) members.push_back(Team(board, peers, local, locals));
  return members;
}

// It yields and never sleeps: workers start their clocks as they leave, and waking up takes longer than a small
// collective does.
void Team::localBarrier() {
  const uint64_t everyone = (board_->arrivals.fetch_add(1) / locals_ + 1) * locals_;
  while (board_->arrivals.load() < everyone) std::this_thread::yield();
}

// Replaces the values of the local workers on the board, of `bytes` each, by those of all workers.
void Team::meetPeers(size_t bytes) {
  if (peers_->size() == 1) return;
  if (local_ == 0) peers_->concatenate({board_->values(), locals_ * bytes}).copy(board_->values(), std::string::npos);
  localBarrier();
}

void Team::barrier() {
  localBarrier();
  meetPeers(0);
}

void Team::exchange(const void* mine, void* all, size_t bytes) {
  std::memcpy(board_->values() + local_ * bytes, mine, bytes);
  localBarrier();
  meetPeers(bytes);
  std::memcpy(all, board_->values(), peers_->size() * locals_ * bytes);
  localBarrier();
}

}  // namespace tutti::perf
