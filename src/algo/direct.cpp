#include "algo/direct.h"

#include "base/error.h"

namespace tutti {
namespace {

std::vector<Place> placesOf(RankRange range, int rank, Place own) {
  std::vector<Place> places;
  places.reserve(range.count);
  for (int other = range.first; range.contains(other); ++other) places.push_back(other == rank ? own : peer(other));
  return places;
}

// Each rank starts with the one after it, so that they do not all turn to the same peer at once.
std::vector<int> peersIn(RankRange range, int ranks, int rank) {
  std::vector<int> peers;
  for (int distance = 1; distance < ranks; ++distance) {
    if (range.contains((rank + distance) % ranks)) peers.push_back((rank + distance) % ranks);
  }
  return peers;
}

}  // namespace

AllPairsRoles directRoles(Shots shots, Collective collective, int ranks, int rank, int root) {
  const RankRange none;
  const RankRange all{0, ranks};
  const RankRange self{rank, 1};
  const RankRange theRoot{root, 1};
  const RankRange allAtRoot = rank == root ? all : none;
  const bool once = shots == Shots::one;
  switch (collective) {
    case Collective::allReduce: return once ? AllPairsRoles{all, all, self, none} : AllPairsRoles{all, all, all, all};
    case Collective::broadcast:
      return once ? AllPairsRoles{allAtRoot, theRoot, self, none} : AllPairsRoles{allAtRoot, theRoot, all, all};
    case Collective::reduce:
      return once ? AllPairsRoles{theRoot, allAtRoot, rank == root ? self : none, none}
                  : AllPairsRoles{all, all, theRoot, allAtRoot};
    case Collective::reduceScatter: return {all, all, self, none};
    case Collective::allGather: return {none, self, all, all};
    case Collective::allToAll: return {all, self, self, all};
    default: throw Error(ncclInternalError, fmt::format("Direct does not serve {}.", info(collective).name));
  }
}

Schedule directSchedule(Shots shots, Collective collective, int ranks, int rank, int root) {
  const AllPairsRoles roles = directRoles(shots, collective, ranks, rank, root);
  const auto chunkOf = [&](int owner) { return shots == Shots::one ? 0 : owner; };
  Lane lane;
  for (const int owner : peersIn(roles.scatters, ranks, rank)) {
    if (shots == Shots::two || lane.steps.empty()) lane.step(chunkOf(owner)).from(input);
    lane.steps.back().to(peer(owner));
  }
  if (roles.sources.count > 0) {
    Step& step = lane.step(chunkOf(rank));
    step.from(placesOf(roles.sources, rank, input)).to(placesOf(roles.destinations, rank, output));
    if (info(collective).reduces) step.complete();
  }
  for (const int owner : peersIn(roles.gathers, ranks, rank)) lane.step(owner).from(peer(owner)).to(output);
  return {shots == Shots::one ? 1 : ranks, {lane}};
}

}  // namespace tutti
