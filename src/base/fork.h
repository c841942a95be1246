// Protection against fork() by the application. The child inherits Tutti's descriptors, but none of its threads.
#pragma once

#include <cstdint>

namespace tutti {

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

// Returns a counter that increases in the child at each fork. An object that recorded another value was inherited from
// the parent, and has lost its threads and descriptors.
uint32_t forkGeneration();

}  // namespace tutti
