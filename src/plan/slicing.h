// How a call's data is cut up. It is cut three times:
//   into *chunks*, which are what the schedule's steps speak of;
//   each chunk into one stretch for each *channel*, which run side by side;
//   each stretch into *slices*, over which the channel repeats the schedule.
// Both ends of a link must cut alike, so nothing here depends on the rank.
#pragma once

#include <cstddef>

#include "algo/schedule.h"
#include "transport/link.h"

namespace tutti {

// Every cut is at a multiple of this where it can be, so an aligned buffer is accessed in whole cache lines.
inline constexpr size_t kCutUnit = 128;

struct Slicing {
  size_t chunkBytes;
  size_t totalBytes;  // Of all chunks. The last ones may be short, or empty.
  size_t channelBytes;
  size_t sliceBytes;
  int channels;  // Those that have any bytes.
};

struct SliceLimits {
  int channels;
  size_t capacity;  // No slice is longer. See sliceCapacity().
  size_t unit;      // The executor is fastest on multiples of this.
};

// `blockBytes` is the call's count in bytes.
Slicing sliceCall(Collective collective, size_t blockBytes, int chunks, const SliceLimits& limits);

// The aggregation for an algorithm that has a choice: as many chunks in a message as let a channel finish in one pass.
int chooseAggregation(size_t channelBytes, const LinkFormat& format, Protocol protocol, int ranks);

}  // namespace tutti
