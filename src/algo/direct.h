// Direct algorithms, for ranks that all reach each other: no data is relayed, so the hops do not grow with the ranks.
//
// Every Direct schedule has the same three phases, and a collective only decides who takes part in each:
//   give     a rank sends pieces of its input to the ranks that will combine them;
//   combine  it adds one piece from each source, in rank order, and writes the result to each destination;
//   collect  it copies the results of other ranks into its output.
// *Two-shot* cuts the message into a chunk a rank, and each rank combines its own: two hops, and the fewest bytes.
// *One-shot* gives the whole message to every rank that wants the result: one hop, and N-1 messages a rank.
// AllGather, ReduceScatter and AlltoAll come cut into chunks, and need only half of two-shot.
#pragma once

#include <cstdint>

#include "algo/collective.h"
#include "algo/schedule.h"
#include "base/arithmetic.h"

namespace tutti {

struct RankRange {
  int32_t first = 0;
  int32_t count = 0;

  TUTTI_HOST_DEVICE bool contains(int rank) const {
    return static_cast<uint32_t>(rank - first) < static_cast<uint32_t>(count);
  }
};

// The ranks that one rank deals with in each phase. As a source it stands for its own input, and as a destination for
// its own output. It neither gives to itself nor collects from itself.
struct AllPairsRoles {
  RankRange scatters;
  RankRange sources;
  RankRange destinations;
  RankRange gathers;

  TUTTI_HOST_DEVICE bool isAllToAll() const {
    return scatters.count > 1 && sources.count == 1 && destinations.count == 1;
  }
};

enum class Shots : uint8_t { none, one, two };

AllPairsRoles directRoles(Shots shots, Collective collective, int ranks, int rank, int root);
Schedule directSchedule(Shots shots, Collective collective, int ranks, int rank, int root);

}  // namespace tutti
