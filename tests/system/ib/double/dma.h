// Moves bytes in and out of host and GPU memory, as a NIC's DMA engine does.
#pragma once

#include <cstddef>

namespace verbs_double {

inline constexpr int kHost = -1;

// The GPU that holds `address`, or kHost. The first call for a GPU allocates what copies will need.
int locate(const void* address);

// One end of a copy is in host memory, and the other on `gpu`, which may be kHost too.
void copy(std::byte* to, const std::byte* from, size_t bytes, int gpu, bool toGpu);

}  // namespace verbs_double
