// Encodes, loads and stores integers and floats of any width, with code that runs on both the CPU and the GPU. It
// shares nothing with the library's own number code, which it is used to check.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define TUTTI_ANYWHERE __host__ __device__
#else
#define TUTTI_ANYWHERE
#endif

namespace tutti::perf {

// Describes an element type. Its functions hold an element in the low bits of a uint64_t.
struct NumberFormat {
  int bytes = 0;
  bool isSigned = false;
  int precision = 0;    // Bits of a float's significand, with the implied one. Zero for an integer.
  int minExponent = 0;  // The exponent of the smallest normal float.

  TUTTI_ANYWHERE bool isFloat() const { return precision != 0; }
  TUTTI_ANYWHERE uint64_t signBit() const { return uint64_t{1} << (8 * bytes - 1); }
  TUTTI_ANYWHERE uint64_t wrap(uint64_t bits) const { return bits & (2 * signBit() - 1); }
  TUTTI_ANYWHERE int64_t signExtend(uint64_t bits) const {
    return static_cast<int64_t>((wrap(bits) ^ signBit()) - signBit());
  }

  // The nearest float of this format, with ties to even. `value` must be within the format's range.
  TUTTI_ANYWHERE double nearest(double value) const {
    const int lastPlace = exponentOf(value) - (precision - 1);
    return ldexp(rint(ldexp(value, -lastPlace)), lastPlace);
  }

  // The bits of nearest(value).
  TUTTI_ANYWHERE uint64_t encode(double value) const {
    if (bytes == 8) return bitsOf<uint64_t>(value);
    if (bytes == 4) return bitsOf<uint32_t>(static_cast<float>(value));
    const int exponent = exponentOf(value);
    const auto significand = static_cast<uint64_t>(rint(ldexp(fabs(value), precision - 1 - exponent)));
    // The significand is added, not masked in. Its leading one, which a subnormal lacks, carries into the exponent's
    // field and completes the bias.
    const uint64_t magnitude = (static_cast<uint64_t>(exponent - minExponent) << (precision - 1)) + significand;
    return value < 0 ? signBit() | magnitude : magnitude;
  }

  TUTTI_ANYWHERE uint64_t load(const void* array, size_t index) const {
    switch (bytes) {
      case 1: return static_cast<const uint8_t*>(array)[index];
      case 2: return static_cast<const uint16_t*>(array)[index];
      case 4: return static_cast<const uint32_t*>(array)[index];
      default: return static_cast<const uint64_t*>(array)[index];
    }
  }

  TUTTI_ANYWHERE void store(void* array, size_t index, uint64_t bits) const {
    switch (bytes) {
      case 1: static_cast<uint8_t*>(array)[index] = static_cast<uint8_t>(bits); break;
      case 2: static_cast<uint16_t*>(array)[index] = static_cast<uint16_t>(bits); break;
      case 4: static_cast<uint32_t*>(array)[index] = static_cast<uint32_t>(bits); break;
      default: static_cast<uint64_t*>(array)[index] = bits;
    }
  }

 private:
  TUTTI_ANYWHERE int exponentOf(double value) const {
    const int exponent = value == 0 ? minExponent : ilogb(value);
    return exponent < minExponent ? minExponent : exponent;
  }

  template <class Bits, class Float>
  TUTTI_ANYWHERE static Bits bitsOf(Float value) {
    Bits bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
  }
};

}  // namespace tutti::perf
