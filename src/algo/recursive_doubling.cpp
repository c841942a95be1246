// Recursive doubling: an AllReduce in log2 N hops, for small calls.
//
// In the step of distance d, a rank swaps its whole partial sum with its *partner*, rank XOR d, and both add. The
// distance doubles each time, and so does the number of inputs in every sum.
//
// That needs a power of two of ranks, the *core*. Each rank beyond it hands its input to a rank of the core first, and
// is sent the result at the end, which takes two more hops.
#include <bit>

#include "algo/registry.h"

namespace tutti {

Schedule recursiveDoublingSchedule(const ScheduleRequest& request) {
  const int rank = request.rank;
  const auto core = static_cast<int>(std::bit_floor(static_cast<unsigned>(request.ranks())));
  Lane lane;
  if (rank >= core) {
    lane.step(0).from(input).to(peer(rank - core));
    lane.step(0).from(peer(rank - core)).to(output);
    return {{}, {lane}};
  }

  const bool hasExtra = rank + core < request.ranks();
  Place sum = input;
  lane.step(0).from(input).to(peer(rank ^ 1));
  if (hasExtra) {
    lane.steps.back().from(peer(rank + core)).to(output);
    sum = output;
  }
  for (int distance = 1; distance < core; distance *= 2) {
    const int partner = rank ^ distance;
    // Both partners put the lower rank's sum first, so that they get the same bits.
    Step& step = rank < partner ? lane.step(0).from(sum, peer(partner)) : lane.step(0).from(peer(partner), sum);
    sum = output;
    step.to(output);
    if (2 * distance < core) {
      step.to(peer(rank ^ 2 * distance));
    } else {
      step.complete();
      if (hasExtra) step.to(peer(rank + core));
    }
  }
  return {{}, {lane}};
}

}  // namespace tutti
