#include "perf/operation.h"

#include <algorithm>

namespace tutti::perf {

Operation Operation::sized(size_t limit) const {
  // As in nccl-tests, where a buffer has a block for each rank, a block's size is rounded down to a multiple of 16
  // bytes.
  Operation result = *this;
  result.count = (collective->hasABlockForEachRank() ? limit / ranks / 16 * 16 : limit) / type->format.bytes;
  return result;
}

Operation Operation::inMixedGroup(size_t number) const {
  Operation result = sized(bytes() >> 2 * (number % 7));
  result.count = std::max<size_t>(result.count, 1);
  return result;
}

size_t Operation::bytes() const { return std::max(inputCount() * type->format.bytes, outputBytes()); }

double Operation::algorithmBandwidth(double microseconds) const {
  const double share = collective->countedShare != nullptr ? collective->countedShare(ranks) : 1;
  return microseconds > 0 ? share * static_cast<double>(bytes()) / microseconds / 1e3 : 0;
}

double Operation::busBandwidth(double microseconds) const {
  return algorithmBandwidth(microseconds) * collective->busFactor(ranks);
}

std::vector<PatternRange> Operation::expectedOutput(const Pattern& pattern, int rank) const {
  std::vector<PatternRange> blocks;
  if (collective->onlyRootReceives && rank != root) return blocks;
  const uint64_t first = collective->splitsInput ? rank * count : 0;
  const auto from = [&](int source) {
    const auto partial = collective->elementsBetween;
    blocks.push_back({pattern, source, first, partial != nullptr ? partial(count, source, rank) : count});
  };
  switch (collective->source) {
    case Collective::Source::reduction: from(PatternRange::kReduced); break;
    case Collective::Source::root: from(root); break;
    case Collective::Source::previousRank: from((rank + ranks - 1) % ranks); break;
    case Collective::Source::everyRank:
      for (int source = 0; source < ranks; ++source) from(source);
  }
  return blocks;
}

}  // namespace tutti::perf
