// Keeps a rank's threads and host memory on the NUMA node of its GPU.
#pragma once

#include <cstddef>
#include <vector>

namespace tutti {

// Both are wishes: where the system refuses, or the place is unknown, nothing changes.
struct Placement {
  int numaNode = -1;
  std::vector<int> cores;

  // For our own threads. It never leaves the cores that the process was given.
  void bindThisThread() const;
  // For whole pages that have not yet been touched.
  void prefer(std::byte* memory, size_t bytes) const;
};

}  // namespace tutti
