// PAT, Parallel Aggregated Trees (Jeaugey, arXiv 2506.20252): AllGather and ReduceScatter for any number of ranks N.
//
// Every block spreads down a binomial tree from its owner, far edges first, so few blocks travel far. On rank r, the
// block of rank r - o has *offset* o. A *move* of distance d sends some offsets to rank r + d, where they are d larger.
// All ranks make the same moves at the same time.
//
// A move may carry only as many blocks as the request's aggregation. While that allows, it carries all that a rank
// holds, and a small call takes ceil(log2 N) moves. After that each held block is the root of a subtree, and the
// subtrees are walked together, one edge a move. With no aggregation there are N-1 moves.
//
// ReduceScatter makes the moves backwards, and adds on arrival. The walk is depth first, so only one partial sum for
// each level of each subtree waits in scratch.
#include <algorithm>
#include <bit>

#include "algo/registry.h"

namespace tutti {
namespace {

class Pat {
 public:
  explicit Pat(const ScheduleRequest& request) : rank_(request.rank), ranks_(request.ranks()) {
    while (offsetsOf(0, subtreeSize_, 1).count > request.aggregation) subtreeSize_ *= 2;
    for (auto distance = static_cast<int>(std::bit_floor(ranks_ - 1U)); distance >= subtreeSize_; distance /= 2)
      moves_.push_back({distance, offsetsOf(0, 2 * distance, distance)});
    walkSubtrees(0, subtreeSize_);
    for (const Move& move : moves_) form_.widestMessage = std::max(form_.widestMessage, move.offsets.count);
  }

  Schedule allGather() const {
    Lane lane;
    lane.step(rank_).from(input).to(output);
    for (const auto& [distance, offsets] : moves_) {
      lane.step(blocksAt(offsets)).from(output).to(peerAt(distance));
      lane.step(blocksAt(shifted(offsets, distance))).from(peerAt(-distance)).to(output);
    }
    return {form_, {lane}};
  }

  Schedule reduceScatter() const {
    Lane lane;
    for (auto move = moves_.rbegin(); move != moves_.rend(); ++move) {
      const ChunkRange& kept = move->offsets;
      const ChunkRange sent = shifted(kept, move->distance);
      // The nearest edge of an offset comes first, so only a move of distance 1 finds nothing added yet.
      const auto sumsAt = [&](const ChunkRange& offsets) { return move->distance == 1 ? input : scratchAt(offsets); };
      // Offset N-1 has no edge at all. Its input joins the partial sums that it is sent with.
      if (const ChunkRange last{ranks_ - 1};
          move->distance > 1 && sent.first + (sent.count - 1) * sent.stride == last.first)
        lane.step(blocksAt(last)).from(input).to(scratchAt(last));
      lane.step(blocksAt(sent)).from(sumsAt(sent)).to(peerAt(-move->distance));
      const bool isLast = std::next(move) == moves_.rend();
      lane.step(blocksAt(kept)).from(sumsAt(kept), peerAt(move->distance)).complete(isLast);
      lane.steps.back().to(isLast ? output : scratchAt(kept));
    }
    ScheduleForm form = form_;
    form.scratchChunks = ranks_ > 2 ? std::countr_zero(static_cast<unsigned>(subtreeSize_)) * subtrees() : 0;
    return {form, {lane}};
  }

 private:
  struct Move {
    int distance;
    ChunkRange offsets;
  };

  // Offsets `first`, `first + stride` and so on, as far as they stay below N after a move of `distance`.
  ChunkRange offsetsOf(int first, int stride, int distance) const {
    return {first, static_cast<int>(divideUp(std::max(ranks_ - distance - first, 0), stride)), stride};
  }

  // The moves below offset `root` of each subtree, which heads `size` offsets.
  void walkSubtrees(int root, int size) {
    for (int distance = size / 2; distance >= 1; distance /= 2) {
      const ChunkRange offsets = offsetsOf(root, subtreeSize_, distance);
      if (offsets.count == 0) continue;
      moves_.push_back({distance, offsets});
      walkSubtrees(root + distance, distance);
    }
  }

  static ChunkRange shifted(ChunkRange offsets, int distance) {
    offsets.first += distance;
    return offsets;
  }
  ChunkRange blocksAt(const ChunkRange& offsets) const {
    return {wrap(rank_ - offsets.first, ranks_), offsets.count, -offsets.stride};
  }
  Place peerAt(int distance) const { return peer(wrap(rank_ + distance, ranks_)); }

  int subtrees() const { return static_cast<int>(divideUp(ranks_, subtreeSize_)); }
  // Scratch has a row for each depth in a subtree, and a column for each subtree.
  Place scratchAt(const ChunkRange& offsets) const {
    const int depth = std::popcount(static_cast<unsigned>(offsets.first % subtreeSize_));
    return scratch.at(
        {depth * subtrees() + offsets.first / subtreeSize_, offsets.count, offsets.stride / subtreeSize_});
  }

  int rank_;
  int ranks_;
  int subtreeSize_ = 2;
  ScheduleForm form_{.chunks = ranks_};
  std::vector<Move> moves_;  // In AllGather's order.
};

}  // namespace

Schedule patSchedule(const ScheduleRequest& request) {
  const Pat pat(request);
  return request.collective == Collective::allGather ? pat.allGather() : pat.reduceScatter();
}

}  // namespace tutti
