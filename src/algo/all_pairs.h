// Recognises schedules of the *all-pairs* shape, in which nothing is relayed. GPUs have faster kernels for those, and
// both back ends can run them with zero copy. Any schedule of that shape is lowered so, whoever wrote it.
//
// It has one lane of three phases, and the collective decides who takes part in each:
//   scatter  a rank sends chunks of its input to the ranks that will reduce them;
//   reduce   in one step it adds a chunk from each source, and writes the result to each destination;
//   gather   it copies the results of other ranks into its output.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "algo/schedule.h"

namespace tutti {

struct RankRange {
  int32_t first = 0;
  int32_t count = 0;

  TUTTI_HOST_DEVICE bool contains(int rank) const {
    return static_cast<uint32_t>(rank - first) < static_cast<uint32_t>(count);
  }
};

// The ranks that one rank deals with in each phase. As a source it stands for its own input, and as a destination for
// its own output. It neither scatters to itself nor gathers from itself.
struct AllPairsRoles {
  RankRange scatters;
  RankRange sources;
  RankRange destinations;
  RankRange gathers;

  TUTTI_HOST_DEVICE bool isAllToAll() const {
    return scatters.count > 1 && sources.count == 1 && destinations.count == 1;
  }
};

enum class Shots : uint8_t {
  none,  // The schedule is not all-pairs.
  one,   // There is one chunk, and no gather phase.
  two,   // Each rank reduces the chunk that has its number.
};

struct AllPairsShape {
  Shots shots = Shots::none;
  AllPairsRoles roles;
  // For each rank, where its contribution comes in the sum. Empty if the sum is in rank order.
  std::vector<uint8_t> sourcePlaces;
};

// Looks at one rank's schedule. A job's is all-pairs if those of all its ranks are.
std::optional<AllPairsShape> matchAllPairs(const Schedule& schedule, Collective collective, int ranks, int rank,
                                           int root);

// Whether the job's schedule is all-pairs, and adds as TUTTI_DETERMINISTIC defines: in rank order and in fp32.
bool addsInRankOrder(const JobSchedule& job);

}  // namespace tutti
