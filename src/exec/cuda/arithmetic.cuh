// The kinds of arithmetic with which a thread reduces one pack from each of several sources, in their order.
// All have the same members, so the code that moves data is written once:
//   Total   what holds the running result;   scale  multiplies an input by the call's scalar;
//   begin   starts from the first source;    add    takes in another;    end  gives the result.
#pragma once

#include "exec/cuda/pack.cuh"

namespace tutti {

// For collectives that only move data, which have one source.
struct Copy {
  static constexpr bool kAdds = false;
  using Total = Pack;

  __device__ static Pack scale(Pack pack, uint64_t /*scalars*/, const Reduction&) { return pack; }
  __device__ static Total begin(Pack pack, const Reduction&) { return pack; }
  __device__ static void add(Total&, Pack, const Reduction&) {}
  __device__ static Pack end(const Total& total, const Reduction&) { return total; }
};

template <class T>
struct Floats {
  float values[sizeof(Pack) / sizeof(T)];
};

template <class T>
__device__ __forceinline__ Floats<T> widen(Pack pack) {
  Floats<T> wide;
  T narrow[sizeof(Pack) / sizeof(T)];
  memcpy(static_cast<void*>(narrow), &pack, sizeof pack);
#pragma unroll
  for (size_t index = 0; index < sizeof(Pack) / sizeof(T); ++index)
    wide.values[index] = static_cast<float>(narrow[index]);
  return wide;
}

template <class T>
__device__ __forceinline__ Pack narrow(const float* values) {
  T rounded[sizeof(Pack) / sizeof(T)];
#pragma unroll
  for (size_t index = 0; index < sizeof(Pack) / sizeof(T); ++index) rounded[index] = T(values[index]);
  Pack pack;
  memcpy(&pack, rounded, sizeof pack);
  return pack;
}

// Sums and averages of float, half or bfloat16, kept in fp32.
template <class T, ncclDataType_t Type>
struct InlineSum {
  static constexpr bool kAdds = true;
  using Total = Floats<T>;

  __device__ static Pack scale(Pack pack, uint64_t scalars, const Reduction&) {
    Pack packs[] = {pack};
    combineInline(
        packs, [&](int) { return packOf(scalars, scalars); }, Type, Operator::product);
    return packs[0];
  }
  __device__ static Total begin(Pack pack, const Reduction&) { return widen<T>(pack); }
  __device__ static void add(Total& total, Pack pack, const Reduction&) {
    const Total next = widen<T>(pack);
#pragma unroll
    for (size_t index = 0; index < sizeof(Pack) / sizeof(T); ++index)
      total.values[index] = __fadd_rn(total.values[index], next.values[index]);
  }
  __device__ static Pack end(const Total& total, const Reduction&) { return narrow<T>(total.values); }
};

// Sums of the inline types, rounded after each source. The type is chosen at run time, once for all of a thread's rows,
// so this kind has scaleRows() and addRows() of its own.
struct InlineFold : Copy {
  static constexpr bool kAdds = true;
};

// Any reduction that needs no widening, through functions that are not inlined.
struct AnyFold {
  static constexpr bool kAdds = true;
  using Total = Pack;

  __device__ static Pack scale(Pack pack, uint64_t scalars, const Reduction& reduction) {
    return combineAny(pack, packOf(scalars, scalars), reduction.type, Operator::product);
  }
  __device__ static Total begin(Pack pack, const Reduction&) { return pack; }
  __device__ static void add(Total& total, Pack pack, const Reduction& reduction) {
    total = combineAny(total, pack, reduction.type, reduction.op);
  }
  __device__ static Pack end(const Total& total, const Reduction& reduction) {
    return reduction.divisor == 1 ? total : divideAny(total, reduction.type, reduction.divisor);
  }
};

// Up to 16 floats, or else one pack of a type that needs no widening.
struct AnyTotal {
  Pack parts[4];
};

template <class Visit>
__device__ __forceinline__ void ifNarrow(uint8_t type, Visit visit) {
  visitType<NarrowFloats>(type, [&]<class T>(std::type_identity<T> identity) {
    if constexpr (!std::is_arithmetic_v<T>) visit(identity);
  });
}

inline __device__ __noinline__ AnyTotal beginAny(Pack pack, uint8_t type) {
  AnyTotal total{{pack}};
  ifNarrow(type, [&]<class T>(std::type_identity<T>) {
    const Floats<T> wide = widen<T>(pack);
    memcpy(&total, &wide, sizeof wide);
  });
  return total;
}

inline __device__ __noinline__ Pack endAny(AnyTotal total, uint8_t type, int32_t divisor) {
  Pack pack = total.parts[0];
  ifNarrow(type, [&]<class T>(std::type_identity<T>) {
    Floats<T> wide;
    memcpy(&wide, &total, sizeof wide);
    if (kAveragesInFp32<T> && divisor != 1) {
      for (float& value : wide.values) value = __fdiv_rn(value, static_cast<float>(divisor));
    }
    pack = narrow<T>(wide.values);
  });
  return pack;
}

// Every type and operator, and copies too, through functions that are not inlined.
struct AnySum {
  static constexpr bool kAdds = true;
  using Total = AnyTotal;

  __device__ static Pack scale(Pack pack, uint64_t scalars, const Reduction& reduction) {
    return AnyFold::scale(pack, scalars, reduction);
  }
  __device__ static Total begin(Pack pack, const Reduction& reduction) {
    return widens(reduction) ? beginAny(pack, reduction.type) : Total{{pack}};
  }
  __device__ static void add(Total& total, Pack pack, const Reduction& reduction) {
    const Total next = begin(pack, reduction);
    const uint8_t type = widens(reduction) ? uint8_t{ncclFloat32} : reduction.type;
    const int parts = widens(reduction) ? 4 / reduction.elementBytes : 1;
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      if (part < parts) total.parts[part] = combineAny(total.parts[part], next.parts[part], type, reduction.op);
    }
  }
  __device__ static Pack end(const Total& total, const Reduction& reduction) {
    return widens(reduction) ? endAny(total, reduction.type, reduction.divisor)
                             : AnyFold::end(total.parts[0], reduction);
  }
};

template <class Arithmetic, int Rows>
__device__ __forceinline__ void scaleRows(Pack (&packs)[Rows], uint64_t scalars, const Reduction& reduction) {
  if constexpr (std::is_same_v<Arithmetic, InlineFold>) {
    combineInline(
        packs, [&](int) { return packOf(scalars, scalars); }, reduction.type, Operator::product);
  } else {
#pragma unroll
    for (Pack& pack : packs) pack = Arithmetic::scale(pack, scalars, reduction);
  }
}

template <class Arithmetic, int Rows>
__device__ __forceinline__ void addRows(typename Arithmetic::Total (&totals)[Rows], const Pack (&packs)[Rows],
                                        const Reduction& reduction) {
  if constexpr (std::is_same_v<Arithmetic, InlineFold>) {
    combineInline(
        totals, [&](int row) { return packs[row]; }, reduction.type, Operator::sum);
  } else {
#pragma unroll
    for (int row = 0; row < Rows; ++row) Arithmetic::add(totals[row], packs[row], reduction);
  }
}

using FloatSum = InlineSum<float, ncclFloat32>;
using BfloatSum = InlineSum<__nv_bfloat16, ncclBfloat16>;
using HalfSum = InlineSum<__half, ncclFloat16>;

}  // namespace tutti
