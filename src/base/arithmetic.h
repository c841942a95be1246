// Rounding helpers and size units, for host and device code.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define TUTTI_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define TUTTI_HOST_DEVICE inline
#endif

namespace tutti {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

TUTTI_HOST_DEVICE constexpr size_t divideUp(size_t value, size_t unit) { return (value + unit - 1) / unit; }
TUTTI_HOST_DEVICE constexpr size_t roundUp(size_t value, size_t unit) { return divideUp(value, unit) * unit; }
TUTTI_HOST_DEVICE constexpr size_t roundDown(size_t value, size_t unit) { return value / unit * unit; }

// Returns `value` modulo `size` in the range [0, size), even for a negative value, as a step backwards on a ring needs.
TUTTI_HOST_DEVICE constexpr int wrap(int value, int size) { return (value % size + size) % size; }

// A 64-bit hash that spreads every bit of `value` over the whole word. It is a bijection, so it has no collisions.
TUTTI_HOST_DEVICE constexpr uint64_t scramble(uint64_t value) {
  value *= 0x9e3779b97f4a7c15;
  return (value ^ value >> 32) * 0xd6e8feb86659fd93;
}

}  // namespace tutti
