// The 16- and 8-bit floating-point formats on the CPU, written without branches so that loops over them vectorise.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace tutti {

// A format that is narrower than float in both range and precision. A "code" is a value's bits without the sign bit.
// - Largest is the code of the largest finite value. Codes above it are infinity or NaN.
// - Infinity is the code of infinity, or 0 if the format has none.
// - Overflow is the code that a value too large for the format becomes.
template <class Bits, int MantissaBits, uint32_t Largest, uint32_t Infinity, uint32_t Overflow>
struct Minifloat {
  Bits bits;

  [[gnu::always_inline]] explicit Minifloat(float value) {
    const auto all = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = all & 0x7fffffff;
    // Adding just under a half, and one more if the kept part is odd, rounds to nearest with ties to even.
    const uint32_t normal = (magnitude - kRebias + (1U << (kShift - 1)) - 1 + (magnitude >> kShift & 1)) >> kShift;
    // The last mantissa bit of kAligner is worth the format's smallest subnormal, so adding kAligner as a float makes
    // the CPU round the value to a whole number of subnormals.
    const uint32_t subnormal = std::bit_cast<uint32_t>(asFloat(magnitude) + asFloat(kAligner)) - kAligner;
    const uint32_t finite = magnitude < kSmallestNormal ? subnormal : std::min(normal, Overflow);
    bits = static_cast<Bits>((magnitude > kFloatInfinity ? kMagnitudeMask : finite) | all >> 31 << kSignBit);
  }

  [[gnu::always_inline]] explicit operator float() const {
    const uint32_t code = bits & kMagnitudeMask;
    const uint32_t normal = (code << kShift) + kRebias;
    const auto subnormal = std::bit_cast<uint32_t>(asFloat(kAligner + code) - asFloat(kAligner));
    const uint32_t special = code == Infinity ? kFloatInfinity : kFloatInfinity | 0x400000;
    const uint32_t finite = code < (1U << MantissaBits) ? subnormal : normal;
    return asFloat((code > Largest ? special : finite) | static_cast<uint32_t>(bits) >> kSignBit << 31);
  }

 private:
  [[gnu::always_inline]] static float asFloat(uint32_t word) { return std::bit_cast<float>(word); }

  static constexpr int kSignBit = 8 * sizeof(Bits) - 1;
  static constexpr int kShift = 23 - MantissaBits;
  static constexpr uint32_t kMagnitudeMask = (1U << kSignBit) - 1;
  static constexpr uint32_t kBias = (1U << (kSignBit - MantissaBits - 1)) - 1;
  static constexpr uint32_t kRebias = (127 - kBias) << 23;
  static constexpr uint32_t kSmallestNormal = kRebias + (1U << 23);
  static constexpr uint32_t kAligner = kSmallestNormal + (kShift << 23);
  static constexpr uint32_t kFloatInfinity = 0x7f800000;
};

using Float16 = Minifloat<uint16_t, 10, 0x7bff, 0x7c00, 0x7c00>;
// The 8-bit formats saturate, as the GPU's conversions do. E4M3 has no infinity.
using Float8E4M3 = Minifloat<uint8_t, 3, 0x7e, 0, 0x7e>;
using Float8E5M2 = Minifloat<uint8_t, 2, 0x7b, 0x7c, 0x7b>;

// bfloat16 is the upper 16 bits of a float, rounded to nearest with ties to even.
struct Bfloat16 {
  uint16_t bits;

  [[gnu::always_inline]] explicit Bfloat16(float value) {
    const auto all = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = (all + 0x7fff + (all >> 16 & 1)) >> 16;
    bits = static_cast<uint16_t>((all & 0x7fffffff) > 0x7f800000 ? 0x7fff : rounded);
  }

  [[gnu::always_inline]] explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

}  // namespace tutti
