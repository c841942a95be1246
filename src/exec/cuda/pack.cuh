// Sixteen bytes in a thread's registers: arithmetic on them, and moving them to and from a user's buffer.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "exec/reduction.h"

namespace tutti {

// Two 8-byte words, which need not be neighbours in the buffer: arithmetic treats every element alike.
using Pack = uint4;

__device__ __forceinline__ uint64_t lowWord(Pack pack) { return pack.x | uint64_t{pack.y} << 32; }
__device__ __forceinline__ uint64_t highWord(Pack pack) { return pack.z | uint64_t{pack.w} << 32; }
__device__ __forceinline__ Pack packOf(uint64_t low, uint64_t high) {
  return {static_cast<uint32_t>(low), static_cast<uint32_t>(low >> 32), static_cast<uint32_t>(high),
          static_cast<uint32_t>(high >> 32)};
}

// How much a mover may assume. The less it is asked to handle, the more registers it has for loads in flight.
enum class Path : uint8_t {
  fast,     // Whole, aligned packs, an inline reduction, and no source but the first to scale.
  relay,    // The same under Simple, with at most a buffer and a slot on each side. See general/relay.cuh.
  general,  // Any address and any reduction that rounds after each source.
  wide,     // The same, with sums kept in fp32.
};

struct NarrowFloats {
  using Half = __half;
  using Bfloat = __nv_bfloat16;
  using E4M3 = __nv_fp8_e4m3;
  using E5M2 = __nv_fp8_e5m2;
};

template <class T, class Function>
__device__ __forceinline__ Pack eachElement(Pack a, Pack b, Function function) {
  T left[sizeof(Pack) / sizeof(T)];
  T right[sizeof(Pack) / sizeof(T)];
  memcpy(static_cast<void*>(left), &a, sizeof a);
  memcpy(static_cast<void*>(right), &b, sizeof b);
#pragma unroll
  for (size_t index = 0; index < sizeof(Pack) / sizeof(T); ++index) left[index] = function(left[index], right[index]);
  memcpy(&a, left, sizeof a);
  return a;
}

// The type and the operator are chosen at run time. Memory is so much slower than a call and a jump that this costs
// little, and it lets one small kernel serve any mixture of calls.
inline __device__ __noinline__ Pack combineAny(Pack a, Pack b, uint8_t type, Operator op) {
  return visitType<NarrowFloats>(type, [&]<class T>(std::type_identity<T>) {
    return visitOperator(op, [&](auto constant) {
      return eachElement<T>(a, b, [](T x, T y) { return apply<decltype(constant)::value>(x, y); });
    });
  });
}

inline __device__ __noinline__ Pack divideAny(Pack a, uint8_t type, int32_t divisor) {
  return visitType<NarrowFloats>(type, [&]<class T>(std::type_identity<T>) {
    return eachElement<T>(a, a, [&](T x, T) { return divide(x, divisor); });
  });
}

// Sums and averages of these types are what training spends its time on, so they are also inline.
TUTTI_HOST_DEVICE bool isInline(const Reduction& reduction) {
  return reduction.op == Operator::sum &&
         (reduction.type == ncclFloat32 || reduction.type == ncclBfloat16 || reduction.type == ncclFloat16);
}

template <class T, int N, class Second, class Function>
__device__ __forceinline__ void eachPack(Pack (&packs)[N], Second second, Function function) {
#pragma unroll
  for (int i = 0; i < N; ++i) packs[i] = eachElement<T>(packs[i], second(i), function);
}

// packs[i] = packs[i] `op` second(i), for an inline type, and a sum or a product. The _rn forms keep a product and a
// sum from being fused, which would round once.
template <int N, class Second>
__device__ __forceinline__ void combineInline(Pack (&packs)[N], Second second, uint8_t type, Operator op) {
  const auto halves = [&](auto x, auto y) { return op == Operator::sum ? __hadd2_rn(x, y) : __hmul2_rn(x, y); };
  if (type == ncclFloat32) {
    eachPack<float>(packs, second,
                    [&](float x, float y) { return op == Operator::sum ? __fadd_rn(x, y) : __fmul_rn(x, y); });
  } else if (type == ncclBfloat16) {
    eachPack<__nv_bfloat162>(packs, second, halves);
  } else {
    eachPack<__half2>(packs, second, halves);
  }
}

TUTTI_HOST_DEVICE bool isAligned(const void* pointer, size_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

// The word at `at`, of which only the first `bytes` belong to the buffer. It may start at any address.
inline __device__ __noinline__ uint64_t loadUnalignedWord(const std::byte* at, uint32_t bytes) {
  if (bytes >= 8 && isAligned(at, 4)) {
    const auto* halves = reinterpret_cast<const uint32_t*>(at);
    return halves[0] | uint64_t{halves[1]} << 32;
  }
  uint64_t word = 0;
#pragma unroll
  for (uint32_t index = 0; index < 8; ++index) {
    if (index < bytes) word |= static_cast<uint64_t>(at[index]) << 8 * index;
  }
  return word;
}

inline __device__ __noinline__ void storeUnalignedWord(std::byte* at, uint32_t bytes, uint64_t word) {
  if (bytes >= 8 && isAligned(at, 4)) {
    reinterpret_cast<uint32_t*>(at)[0] = static_cast<uint32_t>(word);
    reinterpret_cast<uint32_t*>(at)[1] = static_cast<uint32_t>(word >> 32);
    return;
  }
#pragma unroll
  for (uint32_t index = 0; index < 8; ++index) {
    if (index < bytes) at[index] = static_cast<std::byte>(word >> 8 * index);
  }
}

// These touch nothing at or beyond `end`. A user's bytes pass through once, so they are marked as streaming, which
// leaves the L2 cache to the slots.
template <Path ThePath>
__device__ __forceinline__ uint64_t loadWord(const std::byte* buffer, int offset, int end) {
  if (offset >= end) return 0;
  if (ThePath != Path::fast && (offset + 8 > end || !isAligned(buffer, 8)))
    return loadUnalignedWord(buffer + offset, end - offset);
  return __ldcs(reinterpret_cast<const uint64_t*>(buffer + offset));
}

template <Path ThePath>
__device__ __forceinline__ void storeWord(std::byte* buffer, int offset, int end, uint64_t word) {
  if (offset >= end) return;
  if (ThePath != Path::fast && (offset + 8 > end || !isAligned(buffer, 8)))
    return storeUnalignedWord(buffer + offset, end - offset, word);
  __stcs(reinterpret_cast<uint64_t*>(buffer + offset), word);
}

}  // namespace tutti
