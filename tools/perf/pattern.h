// Generates pseudo-random inputs whose reduction has exactly one right result, in whatever order a library combines
// them.
//
// Integer arithmetic wraps, so the order never matters. Floats round, so their inputs are chosen to make every partial
// result exact. A narrow float has too few bits for that when there are many ranks. Then only a window of consecutive
// ranks contributes to each element, starting at a random rank, and the others hold the operator's identity.
#pragma once

#include "perf/number.h"

namespace tutti::perf {

enum class Reduction { none, sum, prod, max, min, avg, mulsum };

class Pattern {
 public:
  Pattern(NumberFormat format, Reduction reduction, int ranks, uint64_t seed);

  // The bits of the scalar by which mulsum multiplies the input of `rank`.
  static uint64_t scalarBits(NumberFormat format, int rank);

  TUTTI_ANYWHERE const NumberFormat& format() const { return format_; }

  TUTTI_ANYWHERE uint64_t input(int rank, uint64_t index) const {
    const uint64_t key = mix(seed_ + index);
    if (!format_.isFloat()) return integerInput(key, rank);
    const double term = floatTerm(key, rank);
    return format_.encode(reduction_ == Reduction::mulsum ? term / scalar(rank) : term);
  }

  TUTTI_ANYWHERE uint64_t reduced(uint64_t index) const {
    const uint64_t key = mix(seed_ + index);
    return format_.isFloat() ? format_.encode(reduceFloats(key) * scale_) : format_.wrap(reduceIntegers(key));
  }

  // For an average of 8-bit floats, a library may also divide the sum and round only that, as Tutti does.
  TUTTI_ANYWHERE bool isExactAverage(uint64_t element, uint64_t index) const {
    return reduction_ == Reduction::avg && format_.isFloat() && format_.bytes == 1 &&
           same(element, format_.encode(reduceFloats(mix(seed_ + index)) / ranks_));
  }

  // Whether two elements have the same bits. For floats, +0 and -0 count as equal.
  TUTTI_ANYWHERE bool same(uint64_t a, uint64_t b) const {
    return a == b || (format_.isFloat() && (a | b) == format_.signBit());
  }

 private:
  TUTTI_ANYWHERE static int scalar(int rank) { return rank % 2 == 0 ? 2 : -1; }

  // The output function of SplitMix64.
  TUTTI_ANYWHERE static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  TUTTI_ANYWHERE static uint64_t draw(uint64_t key, int rank) { return mix(key + 0x9e3779b97f4a7c15 * (rank + 1)); }

  // The inputs of a product are odd. A few even factors would wrap the product to zero, which would hide any error.
  TUTTI_ANYWHERE uint64_t integerInput(uint64_t key, int rank) const {
    return format_.wrap(draw(key, rank) | (reduction_ == Reduction::prod ? 1 : 0));
  }

  TUTTI_ANYWHERE uint64_t reduceIntegers(uint64_t key) const {
    // With the sign bit flipped, signed numbers compare as unsigned ones.
    const uint64_t flip = format_.isSigned ? format_.signBit() : 0;
    uint64_t result = integerInput(key, 0) * (reduction_ == Reduction::mulsum ? scalar(0) : 1);
    for (int rank = 1; rank < ranks_; ++rank) {
      const uint64_t term = integerInput(key, rank);
      switch (reduction_) {
        case Reduction::prod: result *= term; break;
        case Reduction::max: result = (term ^ flip) > (result ^ flip) ? term : result; break;
        case Reduction::min: result = (term ^ flip) < (result ^ flip) ? term : result; break;
        case Reduction::mulsum: result += term * scalar(rank); break;
        default: result += term;
      }
    }
    if (reduction_ != Reduction::avg) return result;
    return format_.isSigned ? static_cast<uint64_t>(format_.signExtend(result) / ranks_)
                            : format_.wrap(result) / ranks_;
  }

  // The term that a rank contributes to a float result. Within the window it is never the identity, so a term that is
  // lost or counted twice changes the result.
  TUTTI_ANYWHERE double floatTerm(uint64_t key, int rank) const {
    const int windowStart = static_cast<int>(((key >> 32) * ranks_) >> 32);
    const int place = rank - windowStart + (rank < windowStart ? ranks_ : 0);
    if (place >= window_) return reduction_ == Reduction::prod ? 1 : 0;

    const uint64_t random = draw(key, rank);
    const int64_t sign = 1 - 2 * static_cast<int64_t>(random >> 63);
    const auto whole = static_cast<int64_t>(1 + (random & (largest_ - 1)));
    if (reduction_ == Reduction::prod) {
      // One factor fills the significand, and the others only move its exponent.
      const double significand = place == 0 ? 1 + static_cast<double>(whole - 1) / static_cast<double>(largest_) : 1;
      return static_cast<double>(sign) * significand * (((random >> 62) & 1) != 0 ? 2 : 0.5);
    }
    return static_cast<double>(sign * (powersOfTwo_ ? int64_t{1} << (whole - 1) : whole));
  }

  TUTTI_ANYWHERE double reduceFloats(uint64_t key) const {
    double result = floatTerm(key, 0);
    for (int rank = 1; rank < ranks_; ++rank) {
      const double term = floatTerm(key, rank);
      switch (reduction_) {
        case Reduction::prod: result *= term; break;
        case Reduction::max: result = term > result ? term : result; break;
        case Reduction::min: result = term < result ? term : result; break;
        default: result += term;
      }
    }
    return result;
  }

  NumberFormat format_;
  Reduction reduction_;
  int ranks_;
  uint64_t seed_;
  int window_ = 0;            // How many ranks contribute to a float element.
  uint64_t largest_ = 1;      // A term is made from a whole number between 1 and this power of two.
  bool powersOfTwo_ = false;  // Whether that number is the term's exponent, and not the term itself.
  double scale_ = 1;          // For avg, 1/N in the element's format.
};

// A range of `count` elements, starting at index `first`, of one rank's input or of the reduction of all inputs.
struct PatternRange {
  static constexpr int kReduced = -1;

  Pattern pattern;
  int source;  // A rank, or kReduced.
  uint64_t first;
  size_t count;

  TUTTI_ANYWHERE void write(void* array, size_t i) const { pattern.format().store(array, i, at(i)); }
  TUTTI_ANYWHERE bool isWrong(const void* array, size_t i) const {
    const uint64_t element = pattern.format().load(array, i);
    return !pattern.same(element, at(i)) && !(source == kReduced && pattern.isExactAverage(element, first + i));
  }

 private:
  TUTTI_ANYWHERE uint64_t at(size_t i) const {
    return source == kReduced ? pattern.reduced(first + i) : pattern.input(source, first + i);
  }
};

}  // namespace tutti::perf
