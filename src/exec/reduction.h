// What a reduction does to each element, stated once for the CPU and the GPU.
#pragma once

#include <nccl.h>

#include <cstdint>
#include <type_traits>

#include "base/arithmetic.h"

namespace tutti {

enum class Operator : uint8_t { sum, product, max, min };

// Whether each rank multiplies its input by a scalar first, and where the scalar is.
enum class Scaling : uint8_t { none, byValue, byPointer };

// An average of floats scales each input by 1/N, and one of integers divides the completed sum. So does one of 8-bit
// floats, in fp32, if one step adds all of its terms: 1/N and the products would be far too coarse in 8 bits.
struct Reduction {
  uint64_t scalar = 0;  // The scalar's bits, or its address.
  int32_t divisor = 1;
  uint8_t type = ncclUint8;
  uint8_t elementBytes : 7 = 1;
  bool sumsInFp32 : 1 = false;  // See SumWidth.
  Operator op = Operator::sum;
  Scaling scaling = Scaling::none;
};

TUTTI_HOST_DEVICE bool isNarrowFloat(uint8_t type) { return type == ncclFloat16 || type >= ncclBfloat16; }

TUTTI_HOST_DEVICE bool isEightBitFloat(uint8_t type) { return type >= ncclFloat8e4m3; }

template <class T>
inline constexpr bool kAveragesInFp32 = !std::is_arithmetic_v<T> && sizeof(T) == 1;

// Whether sums are kept wider than their elements. Min and max lose nothing by being rounded on the way.
TUTTI_HOST_DEVICE bool widens(const Reduction& reduction) {
  return reduction.sumsInFp32 && isNarrowFloat(reduction.type) && reduction.op <= Operator::product;
}

// Reads a scalar that is held by pointer, and repeats its bits until they fill the word.
TUTTI_HOST_DEVICE Reduction withScalarLoaded(Reduction reduction) {
  if (reduction.scaling == Scaling::none) return reduction;
  if (reduction.scaling == Scaling::byPointer) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(reduction.scalar);
    reduction.scalar = 0;
    for (int index = 0; index < reduction.elementBytes; ++index)
      reduction.scalar |= uint64_t{bytes[index]} << 8 * index;
    reduction.scaling = Scaling::byValue;
  }
  for (int bits = 8 * reduction.elementBytes; bits < 64; bits *= 2) reduction.scalar |= reduction.scalar << bits;
  return reduction;
}

// Integers wrap. Formats narrower than float compute in float and round once. Min and max ignore a NaN.
template <Operator Op, class T>
TUTTI_HOST_DEVICE T apply(T a, T b) {
  if constexpr (!std::is_arithmetic_v<T>) {
    return T(apply<Op>(static_cast<float>(a), static_cast<float>(b)));
  } else if constexpr (Op == Operator::max || Op == Operator::min) {
    const bool better = Op == Operator::max ? b > a : b < a;
    if constexpr (std::is_floating_point_v<T>)
      return (better | (a != a)) ? b : a;  // NOLINT(misc-redundant-expression)
    else
      return better ? b : a;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    return static_cast<T>(apply<Op, std::make_unsigned_t<T>>(a, b));
  } else {
    return static_cast<T>(Op == Operator::sum ? a + b : a * b);
  }
}

// Toward zero. The divisor need not fit in T.
template <class T>
TUTTI_HOST_DEVICE T divide(T value, int32_t divisor) {
  if constexpr (std::is_integral_v<T>)
    return static_cast<T>(value / divisor);
  else
    return value;
}

// Calls visit(std::type_identity<T>) for the element type. Each processor brings its own types for the narrow floats.
template <class Narrow, class Visit>
TUTTI_HOST_DEVICE auto visitType(uint8_t type, Visit visit) {
  switch (type) {
    case ncclInt8: return visit(std::type_identity<int8_t>());
    case ncclUint8: return visit(std::type_identity<uint8_t>());
    case ncclInt32: return visit(std::type_identity<int32_t>());
    case ncclUint32: return visit(std::type_identity<uint32_t>());
    case ncclInt64: return visit(std::type_identity<int64_t>());
    case ncclUint64: return visit(std::type_identity<uint64_t>());
    case ncclFloat16: return visit(std::type_identity<typename Narrow::Half>());
    case ncclFloat32: return visit(std::type_identity<float>());
    case ncclFloat64: return visit(std::type_identity<double>());
    case ncclBfloat16: return visit(std::type_identity<typename Narrow::Bfloat>());
    case ncclFloat8e4m3: return visit(std::type_identity<typename Narrow::E4M3>());
    default: return visit(std::type_identity<typename Narrow::E5M2>());
  }
}

// Calls visit(std::integral_constant<Operator, op>).
template <class Visit>
TUTTI_HOST_DEVICE auto visitOperator(Operator op, Visit visit) {
  switch (op) {
    case Operator::sum: return visit(std::integral_constant<Operator, Operator::sum>());
    case Operator::product: return visit(std::integral_constant<Operator, Operator::product>());
    case Operator::max: return visit(std::integral_constant<Operator, Operator::max>());
    default: return visit(std::integral_constant<Operator, Operator::min>());
  }
}

}  // namespace tutti
