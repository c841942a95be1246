// How much memory is in use, as the driver or the kernel counts it. Only differences mean anything.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "support/workspace.h"
#if TUTTI_WITH_CUDA
#include "support/cuda_objects.h"
#endif

namespace test {

inline int64_t bytesInUse() {
#if TUTTI_WITH_CUDA
  if (onGpu()) {
    size_t free = 0;
    size_t total = 0;
    REQUIRE(cudaMemGetInfo(&free, &total));
    return static_cast<int64_t>(total - free);
  }
#endif
  int64_t pages = 0;
  int64_t residentPages = 0;
  std::ifstream("/proc/self/statm") >> pages >> residentPages;
  return residentPages * sysconf(_SC_PAGESIZE);
}

// `measure` returns a difference of bytesInUse(). On a GPU that counts other processes too, so the median is taken.
template <class Measure>
int64_t typicalDifference(Measure measure) {
  std::vector<int64_t> differences(onGpu() ? 9 : 1);
  std::ranges::generate(differences, measure);
  std::ranges::sort(differences);
  return differences[differences.size() / 2];
}

}  // namespace test
