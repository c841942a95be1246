// Direct, for ranks that all reach each other: no data is relayed, so the hops do not grow with the ranks.
//
// *One-shot* sends the whole input to every rank that wants the result: one hop, and N-1 times the bytes.
// *Two-shot* cuts the data into a chunk for each rank. The owner of a chunk receives all contributions to it, reduces
// them, and sends the result to all: two hops, and the bytes of a ring. AllGather, ReduceScatter and AlltoAll come cut
// into chunks, and need only one of those hops.
//
// Both add in rank order and in fp32, wherever an element lies. Their schedules have the all-pairs shape, so GPUs run
// them with the kernels that all_pairs.h describes.
#include "algo/registry.h"

namespace tutti {
namespace {

// Each rank starts with the one after it, so that they do not all turn to the same peer at once.
std::vector<Place> otherRanks(const ScheduleRequest& request) {
  std::vector<Place> others;
  for (int distance = 1; distance < request.ranks(); ++distance)
    others.push_back(peer((request.rank + distance) % request.ranks()));
  return others;
}

// Every rank in rank order, with this rank's own buffer in its place.
std::vector<Place> allRanks(const ScheduleRequest& request, const Place& own) {
  std::vector<Place> places(request.ranks(), own);
  for (int rank = 0; rank < request.ranks(); ++rank) {
    if (rank != request.rank) places[rank] = peer(rank);
  }
  return places;
}

}  // namespace

Schedule oneShotSchedule(const ScheduleRequest& request) {
  const bool isRoot = request.rank == request.root;
  Lane lane;
  if (request.collective == Collective::broadcast) {
    if (isRoot) lane.step(0).from(input).to(otherRanks(request));
    lane.step(0).from(isRoot ? input : peer(request.root)).to(output);
  } else if (request.collective == Collective::reduce && !isRoot) {
    lane.step(0).from(input).to(peer(request.root));
  } else {
    if (request.collective == Collective::allReduce) lane.step(0).from(input).to(otherRanks(request));
    lane.step(0).from(allRanks(request, input)).complete().to(output);
  }
  return {{.sums = SumWidth::fp32}, {lane}};
}

Schedule twoShotSchedule(const ScheduleRequest& request) {
  const CollectiveInfo& about = info(request.collective);
  const bool isRoot = request.rank == request.root;
  // Whether the owner of a chunk has its data from other ranks, and whether other ranks have their output from it.
  const bool scatters = request.collective != Collective::allGather && about.input.heldBy(request.rank, request.root);
  const bool gathers =
      request.collective != Collective::reduceScatter && about.output.heldBy(request.rank, request.root);
  Lane lane;

  if (scatters) {
    for (const Place& owner : otherRanks(request)) lane.step(owner.index).from(input).to(owner);
  }
  Step& own = lane.step(request.rank).complete(about.reduces);
  switch (request.collective) {
    case Collective::allReduce: own.from(allRanks(request, input)).to(allRanks(request, output)); break;
    case Collective::reduceScatter: own.from(allRanks(request, input)).to(output); break;
    case Collective::reduce: own.from(allRanks(request, input)).to(isRoot ? output : peer(request.root)); break;
    case Collective::allGather: own.from(input).to(allRanks(request, output)); break;
    case Collective::broadcast: own.from(isRoot ? input : peer(request.root)).to(allRanks(request, output)); break;
    default: own.from(input).to(output);
  }
  if (gathers) {
    for (const Place& owner : otherRanks(request)) lane.step(owner.index).from(owner).to(output);
  }
  return {{.chunks = request.ranks(), .sums = SumWidth::fp32}, {lane}};
}

}  // namespace tutti
