#include "perf/pattern.h"

#include <algorithm>
#include <bit>

namespace tutti::perf {

Pattern::Pattern(NumberFormat format, Reduction reduction, int ranks, uint64_t seed)
    : format_(format), reduction_(reduction), ranks_(ranks), seed_(mix(seed)) {
  // Without a reduction, the elements are random bits that must arrive unchanged, so they are treated as integers.
  if (reduction == Reduction::none) format_ = {.bytes = format.bytes};
  if (!format_.isFloat()) return;

  // The format represents every whole number up to this one exactly.
  const uint64_t exactLimit = uint64_t{1} << format.precision;
  if (reduction == Reduction::avg) scale_ = format.nearest(1.0 / ranks);

  if (reduction == Reduction::prod) {
    // Each factor halves or doubles the product, which must stay a normal number.
    window_ = std::min(ranks, -format.minExponent);
    largest_ = exactLimit / 2;
  } else if (reduction == Reduction::avg && !std::has_single_bit(static_cast<unsigned>(ranks))) {
    // 1/N is inexact here, so its product with a term is exact only if the term is a power of two. Only two ranks
    // contribute, because a sum of two terms rounds the same way in either order.
    window_ = 2;
    largest_ = 4;
    powersOfTwo_ = true;
  } else {
    window_ = static_cast<int>(std::min<uint64_t>(ranks, exactLimit / 2));
    largest_ = std::bit_floor(exactLimit / window_);
  }
}

uint64_t Pattern::scalarBits(NumberFormat format, int rank) {
  return format.isFloat() ? format.encode(scalar(rank)) : format.wrap(scalar(rank));
}

}  // namespace tutti::perf
