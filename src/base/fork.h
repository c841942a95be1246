// Protection against fork() by the application, and the process-wide state that needs it. The child inherits Tutti's
// descriptors, mappings and locks, but none of its threads.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

namespace tutti {

// The mutex of a processWide() object. fork() holds all of them, so a child never inherits one that is locked by a
// thread that it does not have. Its holder must not fork, which the CUDA driver may do.
class ProcessMutex : public std::mutex {
 public:
  ProcessMutex();
};

// Held while a processWide() object is made. It is recursive, and fork() waits for it.
class CreationLock {
 public:
  CreationLock();
  CreationLock(const CreationLock&) = delete;
  CreationLock& operator=(const CreationLock&) = delete;
  ~CreationLock();
};

// Returns the process's single T. It is never destroyed, because an application may call Tutti from its exit handlers.
// A plain static would not do either: a child would wait for ever on one that was being constructed at the fork.
template <class T>
T& processWide() {
  static constinit std::atomic<T*> instance = nullptr;
  if (T* const known = instance.load(std::memory_order_acquire)) return *known;
  const CreationLock lock;
  if (instance == nullptr) instance = new T;
  return *instance;
}

// Returns a counter that increases in the child at each fork.
uint32_t forkGeneration();

// Like processWide(), but a forked child gets a new T, and never touches the one that it has inherited.
template <class T>
T& perProcess() {
  struct Instance {
    T value;
    uint32_t generation;
    Instance* inherited;  // Keeps it reachable, for leak checkers.
  };
  static constinit std::atomic<Instance*> instance = nullptr;
  const auto isOurs = [](const Instance* each) { return each != nullptr && each->generation == forkGeneration(); };
  if (Instance* const known = instance.load(std::memory_order_acquire); isOurs(known)) return known->value;
  const CreationLock lock;
  if (!isOurs(instance)) instance = new Instance{T(), forkGeneration(), instance};
  return instance.load()->value;
}

// While this object lives, a forked child closes its copy of the descriptor. Otherwise a child that outlives its rank,
// such as a data loader, would keep the rank's connections open, and peers would not see that the rank has died.
// Destroy this object before closing the descriptor.
class ClosedInChildren {
 public:
  explicit ClosedInChildren(int descriptor);
  ClosedInChildren(const ClosedInChildren&) = delete;
  ClosedInChildren& operator=(const ClosedInChildren&) = delete;
  ~ClosedInChildren();

 private:
  int descriptor_;
};

// While this object lives, a forked child faults on these pages, as it would on a GPU's memory. They are shared, so it
// would otherwise see the parent's later writes in what it takes for a copy. Destroy this object before unmapping them.
class HiddenFromChildren {
 public:
  HiddenFromChildren(void* pages, size_t bytes);
  HiddenFromChildren(const HiddenFromChildren&) = delete;
  HiddenFromChildren& operator=(const HiddenFromChildren&) = delete;
  ~HiddenFromChildren();

 private:
  void* pages_;
};

}  // namespace tutti
