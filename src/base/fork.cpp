#include "base/fork.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "base/process.h"

namespace tutti {
namespace {

// The mutex is held across fork(), so that the child never sees the list while another thread is changing it.
struct ForkState {
  ForkState() { pthread_atfork(beforeFork, inParent, inChild); }

  static void beforeFork() { processWide<ForkState>().mutex.lock(); }
  static void inParent() { processWide<ForkState>().mutex.unlock(); }
  static void inChild() {
    auto& self = processWide<ForkState>();
    for (const int descriptor : self.descriptors) close(descriptor);
    self.descriptors.clear();
    ++self.generation;
    self.mutex.unlock();
  }

  std::mutex mutex;
  std::vector<int> descriptors;
  std::atomic<uint32_t> generation = 0;
};

}  // namespace

ClosedInChildren::ClosedInChildren(int descriptor) : descriptor_(descriptor) {
  auto& state = processWide<ForkState>();
  const std::scoped_lock lock(state.mutex);
  state.descriptors.push_back(descriptor);
}

ClosedInChildren::~ClosedInChildren() {
  auto& state = processWide<ForkState>();
  const std::scoped_lock lock(state.mutex);
  std::erase(state.descriptors, descriptor_);
}

uint32_t forkGeneration() { return processWide<ForkState>().generation.load(std::memory_order_relaxed); }

}  // namespace tutti
