// Ring: each rank only ever receives from the previous rank and sends to the next. Every link is busy at every step, so
// it needs the least bandwidth that any algorithm can, but its latency grows with the number of ranks N.
#include "algo/registry.h"

namespace tutti {
namespace {

// A ring as one rank sees it. Each rank owns the chunk that has its number.
class Ring {
 public:
  Ring(const RankOrder& order, int rank) : order_(order.ranks()), position_(order.positionOf(rank)) {}

  int size() const { return static_cast<int>(order_.size()); }
  int rankAt(int offset) const { return order_[wrap(position_ + offset, size())]; }
  int chunk(int offset) const { return rankAt(offset); }
  Place prev() const { return peer(rankAt(-1)); }
  Place next() const { return peer(rankAt(1)); }

 private:
  const std::vector<int>& order_;
  int position_;
};

// A chunk sets out from the rank after its owner and gathers a contribution at each of N-1 hops. The last hop brings
// it to its owner, so the step returned holds the sum of this rank's own chunk and still lacks its destinations.
Step& reduceRoundTheRing(Lane& lane, const Ring& ring) {
  lane.step(ring.chunk(-1)).from(input).to(ring.next());
  for (int hop = 2; hop < ring.size(); ++hop) lane.step(ring.chunk(-hop)).from(input, ring.prev()).to(ring.next());
  return lane.step(ring.chunk(0)).from(input, ring.prev()).complete();
}

// Once every owner has sent its chunk on, each rank keeps a copy of what arrives and passes it along: N-1 hops.
void copyRoundTheRing(Lane& lane, const Ring& ring) {
  for (int hop = 1; hop < ring.size() - 1; ++hop) lane.step(ring.chunk(-hop)).from(ring.prev()).to(output, ring.next());
  lane.step(ring.chunk(1)).from(ring.prev()).to(output);
}

Schedule reduceScatter(const Ring& ring) {
  Lane lane;
  reduceRoundTheRing(lane, ring).to(output);
  return {{.chunks = ring.size()}, {lane}};
}

Schedule allGather(const Ring& ring) {
  Lane lane;
  lane.step(ring.chunk(0)).from(input).to(output, ring.next());
  copyRoundTheRing(lane, ring);
  return {{.chunks = ring.size()}, {lane}};
}

// Only the owner finishes a chunk's sum and the others copy it, so every rank ends with the same bits.
Schedule allReduce(const Ring& ring) {
  Lane lane;
  reduceRoundTheRing(lane, ring).to(output, ring.next());
  copyRoundTheRing(lane, ring);
  return {{.chunks = ring.size()}, {lane}};
}

// The ring, cut open before the root, is a chain down which the slices follow each other.
Schedule broadcast(const Ring& ring, int root) {
  Lane lane;
  Step& step = lane.step(0).from(ring.rankAt(0) == root ? input : ring.prev()).to(output);
  if (ring.rankAt(1) != root) step.to(ring.next());
  return {{}, {lane}};
}

// The same chain, cut open after the root.
Schedule reduce(const Ring& ring, int root) {
  Lane lane;
  Step& step = lane.step(0).from(input);
  if (ring.rankAt(-1) != root) step.from(ring.prev());
  if (ring.rankAt(0) == root) {
    step.complete().to(output);
  } else {
    step.to(ring.next());
  }
  return {{}, {lane}};
}

}  // namespace

Schedule ringSchedule(const ScheduleRequest& request) {
  const Ring ring(request.graphs.ring(request.channel), request.rank);
  switch (request.collective) {
    case Collective::allGather: return allGather(ring);
    case Collective::reduceScatter: return reduceScatter(ring);
    case Collective::broadcast: return broadcast(ring, request.root);
    case Collective::reduce: return reduce(ring, request.root);
    default: return allReduce(ring);
  }
}

}  // namespace tutti
