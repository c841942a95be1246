#include "algo/registry.h"

#include <algorithm>
#include <bit>

#include "base/text.h"

namespace tutti {

// Each is defined in the file of its algorithm.
ScheduleFunction ringSchedule, treeSchedule, oneShotSchedule, twoShotSchedule, pairwiseSchedule, localSchedule,
    recursiveDoublingSchedule, halvingDoublingSchedule, bruckSchedule, patSchedule, hierarchicalSchedule;
ObstacleFunction hierarchicalObstacle;

namespace {

// The namespace keeps the names of the collectives apart from functions of the same names in a unity build.
namespace table {
using enum Collective;

// clang-format off
constexpr Algorithm kAlgorithms[] = {
    {"Ring", ringSchedule, {allReduce, allGather, reduceScatter, broadcast, reduce}, Graph::ring},
    {"Tree", treeSchedule, {allReduce, broadcast, reduce}, Graph::tree},
    {"OneShot", oneShotSchedule, {allReduce, broadcast, reduce}, Graph::allPairs, kAllPairsProtocols, "Direct"},
    {"TwoShot", twoShotSchedule, {allReduce, allGather, reduceScatter, broadcast, reduce, allToAll}, Graph::allPairs,
     kAllPairsProtocols, "Direct"},
    {.name = "Pairwise", .schedule = pairwiseSchedule, .collectives = {allToAll, gather, scatter, send, recv},
     .graph = Graph::onDemand, .leastRanks = 1},
    {"RecursiveDoubling", recursiveDoublingSchedule, {allReduce}, Graph::somePairs},
    {"HalvingDoubling", halvingDoublingSchedule, {allReduce, allGather, reduceScatter}, Graph::somePairs},
    {"Bruck", bruckSchedule, {allGather, allToAll}, Graph::somePairs},
    {.name = "PAT", .schedule = patSchedule, .collectives = {allGather, reduceScatter}, .graph = Graph::somePairs,
     .aggregates = true},
    {.name = "Hierarchical", .schedule = hierarchicalSchedule, .collectives = {allReduce, allGather, reduceScatter},
     .graph = Graph::rails, .aggregates = true, .leastRanks = 4, .obstacle = hierarchicalObstacle},
    {.name = "Local", .schedule = localSchedule,
     .collectives = {allReduce, allGather, reduceScatter, broadcast, reduce}, .graph = Graph::somePairs,
     .protocols = {Protocol::simple}, .leastRanks = 1, .mostRanks = 1},
};
// clang-format on
}  // namespace table
using table::kAlgorithms;
static_assert(std::size(kAlgorithms) <= 20, "A Selection has three bits for each row.");

}  // namespace

std::span<const Algorithm> algorithms() { return kAlgorithms; }

const Algorithm* algorithmNamed(std::string_view name) {
  const auto* found =
      std::ranges::find_if(kAlgorithms, [&](const Algorithm& each) { return equalsIgnoringCase(each.name, name); });
  return found == std::end(kAlgorithms) ? nullptr : found;
}

// A logarithmic algorithm never sends more than half of the blocks at once.
int aggregationFor(size_t chunks, int ranks) {
  if (chunks >= static_cast<size_t>(ranks / 2)) return INT_MAX;
  return static_cast<int>(std::bit_floor(std::max<size_t>(chunks, 1)));
}

JobSchedule jobScheduleOf(const Algorithm& algorithm, const ChannelGraphs& graphs, Collective collective, int root,
                          int aggregation) {
  JobSchedule job{algorithm.name, collective, root};
  for (int channel = 0; channel < graphs.variants(algorithm.graph); ++channel) {
    RankSchedules& schedules = job.variants.emplace_back();
    for (int rank = 0; rank < graphs.ranks(); ++rank)
      schedules.push_back(algorithm.schedule({graphs, collective, rank, root, channel, aggregation}));
  }
  return job;
}

}  // namespace tutti
