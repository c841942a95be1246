// Keeps a rank's threads and host memory on the NUMA node of its GPU.
#pragma once

#include <cstddef>
#include <vector>

namespace tutti {

// Both methods are best effort: if the NUMA node is unknown or the system refuses, nothing changes.
struct Placement {
  int numaNode = -1;
  std::vector<int> cores;

  // Binds the calling thread, which must be one of Tutti's, to those of `cores` that its affinity already allows.
  void bindThisThread() const;
  // Asks the kernel to put this memory on `numaNode`. It must be whole pages that have not been touched yet.
  void prefer(std::byte* memory, size_t bytes) const;
};

}  // namespace tutti
