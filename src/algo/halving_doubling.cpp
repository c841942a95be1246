// Recursive halving and doubling (Rabenseifner's algorithm): the bytes of a ring, in log2 N hops for each half.
//
// *Halving* is a ReduceScatter. In the step of distance d, a rank sends half of the chunks that it still looks after to
// its *partner*, rank XOR d, and adds the partner's share to the half that it keeps. *Doubling* is an AllGather: the
// same swaps in reverse. AllReduce is one after the other. The nearest partner, which is most likely on the same node,
// gets the longest message.
//
// That needs a power of two of ranks, the *core*. Each rank beyond it hands its input to a rank of the core first, and
// is sent its result at the end, which takes two more hops.
#include <bit>

#include "algo/registry.h"

namespace tutti {
namespace {

class HalvingDoubling {
 public:
  explicit HalvingDoubling(const ScheduleRequest& request)
      : collective_(request.collective),
        rank_(request.rank),
        ranks_(request.ranks()),
        core_(static_cast<int>(std::bit_floor(static_cast<unsigned>(ranks_)))),
        chunks_(collective_ == Collective::allReduce ? core_ : ranks_) {}

  Schedule schedule() {
    const bool keepsOneChunk = collective_ == Collective::reduceScatter;
    if (rank_ >= core_) {
      delegate();
    } else if (keepsOneChunk) {
      reduceScatter();
    } else {
      collective_ == Collective::allGather ? copyOwnBlocks() : halve(output, output);
      redouble();
    }
    return {{.chunks = chunks_,
             .scratchChunks = keepsOneChunk && ranks_ > 2 ? chunks_ : 0,
             .widestMessage = ranks_ == core_ ? chunks_ / 2 : chunks_},
            {lane_}};
  }

 private:
  // The chunks whose numbers equal `rank`, modulo `period`.
  ChunkRange shareOf(int rank, int period) const {
    const int first = rank % period;
    return {first, static_cast<int>(divideUp(chunks_ - first, period)), period};
  }
  ChunkRange allChunks() const { return {0, chunks_}; }
  int extraRank() const { return rank_ + core_; }
  bool hasExtra() const { return extraRank() < ranks_; }

  void delegate() {
    const Place inCore = peer(rank_ - core_);
    const ChunkRange own{rank_};
    lane_.step(collective_ == Collective::allGather ? own : allChunks()).from(input).to(inCore);
    lane_.step(collective_ == Collective::reduceScatter ? own : allChunks()).from(inCore).to(output);
  }

  // Keeps partial sums in `partial`, and leaves the whole sums of shareOf(rank, core) in `result`.
  void halve(const Place& partial, const Place& result) {
    if (hasExtra()) lane_.step(allChunks()).from(input, peer(extraRank())).to(partial);
    for (int distance = 1; distance < core_; distance *= 2) {
      const int partner = rank_ ^ distance;
      const Place sums = distance == 1 && !hasExtra() ? input : partial;
      const bool isLast = 2 * distance == core_;
      lane_.step(shareOf(partner, 2 * distance)).from(sums).to(peer(partner));
      lane_.step(shareOf(rank_, 2 * distance)).from(sums, peer(partner)).complete(isLast).to(isLast ? result : partial);
    }
  }

  void redouble() {
    for (int distance = core_ / 2; distance >= 1; distance /= 2) {
      const int partner = rank_ ^ distance;
      lane_.step(shareOf(rank_, 2 * distance)).from(output).to(peer(partner));
      lane_.step(shareOf(partner, 2 * distance)).from(peer(partner)).to(output);
    }
    if (hasExtra()) lane_.step(allChunks()).from(output).to(peer(extraRank()));
  }

  // The output has room for one chunk only, so partial sums wait in scratch.
  void reduceScatter() {
    halve(scratch, hasExtra() ? scratch : output);
    if (!hasExtra()) return;
    lane_.step(extraRank()).from(scratch).to(peer(extraRank()));
    lane_.step(rank_).from(scratch).to(output);
  }

  void copyOwnBlocks() {
    lane_.step(rank_).from(input).to(output);
    if (hasExtra()) lane_.step(extraRank()).from(peer(extraRank())).to(output);
  }

  Collective collective_;
  int rank_;
  int ranks_;
  int core_;
  int chunks_;
  Lane lane_;
};

}  // namespace

Schedule halvingDoublingSchedule(const ScheduleRequest& request) { return HalvingDoubling(request).schedule(); }

}  // namespace tutti
