#include "support/reference.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace test {
namespace {

// The arrays repeat, which makes large ones cheap. A prime period is no multiple of any chunk, line or slot, so data
// that lands in the wrong place or comes from an earlier turn of a FIFO still shows.
constexpr size_t kPeriod = 509;

template <class Element>
void tile(size_t first, size_t size, std::span<uint8_t> out, const Element& element) {
  size_t done = 0;
  for (size_t i = 0; i < kPeriod && done < out.size(); ++i, done += size) {
    const uint64_t bits = element((first + i) % kPeriod);
    std::memcpy(&out[done], &bits, size);
  }
  for (; done < out.size(); done *= 2) std::memcpy(&out[done], out.data(), std::min(done, out.size() - done));
}

}  // namespace

uint64_t hash(std::initializer_list<uint64_t> values) {
  uint64_t state = 0;
  for (const uint64_t value : values) {  // one round of SplitMix64 for each value
    state += value + 0x9e3779b97f4a7c15;
    state = (state ^ (state >> 30)) * 0xbf58476d1ce4e5b9;
    state = (state ^ (state >> 27)) * 0x94d049bb133111eb;
    state ^= state >> 31;
  }
  return state;
}

double preMulScalar(ncclDataType_t type, int rank) {
  return formatOf(type).isFloat() ? std::array{2.0, 0.5, 4.0}[rank % 3] : rank + 3;
}

void Dataset::input(int rank, size_t first, std::span<uint8_t> out) const {
  tile(first, format_.size, out, [&](size_t index) {
    return op_ && format_.isFloat() ? encode(type_, floatInput(rank, index)) : integerInput(rank, index);
  });
}

void Dataset::reduced(size_t first, std::span<uint8_t> out) const {
  tile(first, format_.size, out,
       [&](size_t index) { return format_.isFloat() ? encode(type_, floatResult(index)) : integerResult(index); });
}

// Wrapping arithmetic is exact in any order, so integers use their whole range. Odd factors keep a product from zero.
uint64_t Dataset::integerInput(int rank, size_t index) const {
  return hash({seed_, index * ranks_ + rank}) | (op_ == ncclProd ? 1 : 0);
}

uint64_t Dataset::integerResult(size_t index) const {
  const auto less = [&](uint64_t a, uint64_t b) {
    return format_.isSigned ? static_cast<int64_t>(a) < static_cast<int64_t>(b) : a < b;
  };
  const auto operand = [&](int rank) {
    const uint64_t value = widen(type_, integerInput(rank, index));
    return op_ == kPreMulSum ? value * encode(type_, preMulScalar(type_, rank)) : value;
  };
  uint64_t result = operand(0);
  for (int rank = 1; rank < ranks_; ++rank) {
    switch (*op_) {
      case ncclProd: result *= operand(rank); break;
      case ncclMax: result = std::max(result, operand(rank), less); break;
      case ncclMin: result = std::min(result, operand(rank), less); break;
      default: result += operand(rank);
    }
  }
  if (op_ != ncclAvg) return result;
  result = widen(type_, result);
  return format_.isSigned ? static_cast<int64_t>(result) / ranks_ : result / ranks_;
}

double Dataset::floatInput(int rank, size_t index) const {
  const uint64_t random = hash({seed_, index * ranks_ + rank});
  const double sign = random & 1 ? -1 : 1;
  const double powerOfTwo = std::array{0.5, 1.0, 2.0}[(random >> 1) % 3];
  const int turn = static_cast<int>((index + rank) % ranks_);
  // Every whole number up to this one can be represented.
  const uint64_t exactUpTo = uint64_t{2} << format_.fractionBits;

  if (op_ == ncclProd) return sign * (turn == 0 ? 1.5 : powerOfTwo);
  if (op_ == ncclMax || op_ == ncclMin) return sign * powerOfTwo * static_cast<double>(1 + (random >> 8) % exactUpTo);
  // Where 1/N is inexact, two ranks contribute to an element, so the sum is rounded once whatever the order.
  // 8-bit floats may be divided before or after they are added. That agrees for two terms of one magnitude.
  if (op_ == ncclAvg && !std::has_single_bit(static_cast<unsigned>(ranks_)))
    return turn < 2 ? sign * (format_.size == 1 ? 0.5 * static_cast<double>(1 << index % 3) : powerOfTwo) : 0;
  const auto bound = static_cast<int64_t>(exactUpTo / ranks_);
  const auto term = static_cast<double>(static_cast<int64_t>((random >> 8) % (2 * bound + 1)) - bound);
  return op_ == kPreMulSum ? term / preMulScalar(type_, rank) : term;
}

double Dataset::floatResult(size_t index) const {
  const double scale = op_ == ncclAvg ? decode(type_, encode(type_, 1.0 / ranks_)) : 1;
  const auto operand = [&](int rank) {
    return floatInput(rank, index) * (op_ == kPreMulSum ? preMulScalar(type_, rank) : scale);
  };
  double result = operand(0);
  for (int rank = 1; rank < ranks_; ++rank) {
    switch (*op_) {
      case ncclProd: result *= operand(rank); break;
      case ncclMax: result = std::max(result, operand(rank)); break;
      case ncclMin: result = std::min(result, operand(rank)); break;
      default: result += operand(rank);
    }
  }
  return result;
}

}  // namespace test
