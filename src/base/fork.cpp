#include "base/fork.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <vector>

namespace tutti {
namespace {

constinit std::mutex creationMutex;
constinit thread_local int creationDepth = 0;
constinit std::atomic<uint32_t> generation = 0;

// Every ProcessMutex. They are added under the creation mutex, and never removed.
constinit std::array<std::mutex*, 32> processMutexes{};
constinit size_t processMutexCount = 0;

struct Inheritance {
  ProcessMutex mutex;
  std::vector<int> descriptors;
  std::map<void*, size_t> pages;
};

std::span<std::mutex*> allProcessMutexes() { return std::span(processMutexes).first(processMutexCount); }

// With `held` locked, tries to lock the rest. If one is busy, it unlocks them all and returns that one.
std::mutex* tryToLockAll(std::mutex* held) {
  const bool needsCreation = creationDepth == 0 && held != &creationMutex;
  std::mutex* busy = needsCreation && !creationMutex.try_lock() ? &creationMutex : nullptr;
  if (busy == nullptr) {
    const std::span<std::mutex*> all = allProcessMutexes();
    const auto failed = std::ranges::find_if(all, [&](std::mutex* each) { return each != held && !each->try_lock(); });
    if (failed == all.end()) return nullptr;
    busy = *failed;
    for (std::mutex* each : std::span(all.begin(), failed)) {
      if (each != held) each->unlock();
    }
    if (needsCreation) creationMutex.unlock();
  }
  if (held != nullptr) held->unlock();
  return busy;
}

// The mutexes have no order, so as in std::lock, it waits for one only while it holds no other.
void beforeFork() {
  processWide<Inheritance>();
  for (std::mutex* busy = nullptr; (busy = tryToLockAll(busy)) != nullptr;) busy->lock();
}

void unlockAll() {
  for (std::mutex* each : allProcessMutexes()) each->unlock();
  if (creationDepth == 0) creationMutex.unlock();
}

void inChild() {
  auto& inheritance = processWide<Inheritance>();
  for (const int descriptor : inheritance.descriptors) close(descriptor);
  // The addresses stay taken, so that no other memory of the child can appear there.
  for (const auto& [pages, bytes] : inheritance.pages)
    static_cast<void>(mmap(pages, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
  inheritance.descriptors.clear();
  inheritance.pages.clear();
  ++generation;
  unlockAll();
}

[[gnu::constructor]] void watchForks() { pthread_atfork(beforeFork, unlockAll, inChild); }

}  // namespace

ProcessMutex::ProcessMutex() {
  const CreationLock lock;
  processMutexes.at(processMutexCount++) = this;
}

CreationLock::CreationLock() {
  if (creationDepth++ == 0) creationMutex.lock();
}

CreationLock::~CreationLock() {
  if (--creationDepth == 0) creationMutex.unlock();
}

uint32_t forkGeneration() { return generation.load(std::memory_order_relaxed); }

ClosedInChildren::ClosedInChildren(int descriptor) : descriptor_(descriptor) {
  auto& inheritance = processWide<Inheritance>();
  const std::scoped_lock lock(inheritance.mutex);
  inheritance.descriptors.push_back(descriptor);
}

ClosedInChildren::~ClosedInChildren() {
  auto& inheritance = processWide<Inheritance>();
  const std::scoped_lock lock(inheritance.mutex);
  std::erase(inheritance.descriptors, descriptor_);
}

HiddenFromChildren::HiddenFromChildren(void* pages, size_t bytes) : pages_(pages) {
  auto& inheritance = processWide<Inheritance>();
  const std::scoped_lock lock(inheritance.mutex);
  inheritance.pages[pages] = bytes;
}

HiddenFromChildren::~HiddenFromChildren() {
  auto& inheritance = processWide<Inheritance>();
  const std::scoped_lock lock(inheritance.mutex);
  inheritance.pages.erase(pages_);
}

}  // namespace tutti
