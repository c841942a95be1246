// Bruck's algorithms: AllGather and AlltoAll in ceil(log2 N) hops, for any number of ranks N.
//
// In the step of distance d, every rank sends one message to the rank d places after it, and receives one from the
// rank d places before it. The distance doubles each time.
#include <algorithm>

#include "algo/registry.h"

namespace tutti {
namespace {

// A rank holds the blocks of the d ranks up to itself, and sends them all on. The last step sends only what is missing.
Schedule bruckAllGather(int ranks, int rank) {
  Lane lane;
  int widest = 1;
  lane.step(rank).from(input).to(output, peer(wrap(rank + 1, ranks)));
  for (int distance = 1; distance < ranks; distance *= 2) {
    const int count = std::min(distance, ranks - distance);
    const auto blocksUpTo = [&](int last) { return ChunkRange{wrap(last - count + 1, ranks), count}; };
    if (distance > 1) lane.step(blocksUpTo(rank)).from(output).to(peer(wrap(rank + distance, ranks)));
    lane.step(blocksUpTo(rank - distance)).from(peer(wrap(rank - distance, ranks))).to(output);
    widest = std::max(widest, count);
  }
  return {{.chunks = ranks, .widestMessage = widest}, {lane}};
}

// Chunk j of the scratch holds a block that has to travel j places in all. It takes the step of distance d if j has
// that bit set. So about half of the blocks move in each step, and each moves up to log2 N times.
Schedule bruckAllToAll(int ranks, int rank) {
  const ChunkRange all{0, ranks};
  Lane lane;
  lane.step(all).from(input.at({rank, ranks})).to(scratch);
  for (int distance = 1; distance < ranks; distance *= 2) {
    const int period = 2 * distance;
    const int count = ranks / period * distance + std::max(ranks % period - distance, 0);
    const ChunkRange withBit{.first = distance, .count = count, .stride = period, .run = distance};
    lane.step(withBit).from(scratch).to(peer(wrap(rank + distance, ranks)));
    lane.step(withBit).from(peer(wrap(rank - distance, ranks))).to(scratch);
  }
  // The block that has travelled j places came from rank - j.
  lane.step(all).from(scratch).to(output.at({.first = rank, .count = ranks, .stride = -1}));
  return {{.chunks = ranks, .scratchChunks = ranks, .widestMessage = ranks / 2}, {lane}};
}

}  // namespace

Schedule bruckSchedule(const ScheduleRequest& request) {
  return request.collective == Collective::allGather ? bruckAllGather(request.ranks(), request.rank)
                                                     : bruckAllToAll(request.ranks(), request.rank);
}

}  // namespace tutti
