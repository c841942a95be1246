#include "plan/slicing.h"

#include <algorithm>

#include "algo/registry.h"
#include "exec/work.h"

namespace tutti {
namespace {

size_t evenShare(size_t bytes, size_t parts) { return roundUp(divideUp(bytes, parts), kCutUnit); }

}  // namespace

Slicing sliceCall(Collective collective, size_t blockBytes, int chunks, const SliceLimits& limits) {
  const bool byBlock = info(collective).chunksAreBlocks();
  const size_t chunkBytes = byBlock || chunks == 1 ? blockBytes : evenShare(blockBytes, chunks);
  const size_t channelBytes = evenShare(chunkBytes, limits.channels);
  size_t longest = limits.capacity;
  if (longest >= limits.unit) longest = roundDown(longest, limits.unit);
  return {.chunkBytes = chunkBytes,
          .totalBytes = byBlock ? chunks * chunkBytes : blockBytes,
          .channelBytes = channelBytes,
          // Slices are even, so that there is no runt at the end.
          .sliceBytes = std::min(longest, evenShare(channelBytes, divideUp(channelBytes, longest))),
          .channels = static_cast<int>(divideUp(chunkBytes, channelBytes))};
}

int chooseAggregation(size_t channelBytes, const LinkFormat& format, Protocol protocol, int ranks) {
  const size_t inOnePass = kSlicesPerStep * format.payloadBytes(protocol) / std::max<size_t>(channelBytes, 1);
  // However short a chunk is, it may take a whole line of the slot.
  return aggregationFor(std::min(inOnePass, format.slotBytes / kLl128LineBytes), ranks);
}

}  // namespace tutti
