// Turns Send, Recv and the pairwise collectives into transfers, in the order in which they run, and gives them blocks.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "algo/schedule.h"
#include "exec/call.h"
#include "exec/work.h"

namespace tutti {

struct Transfer {
  Call call;  // A Send or a Recv. In round 0, a local copy with both of its buffers.
  int round;
  int index;  // Among this rank's transfers with the same peer and direction.

  bool pairsWith(const Transfer& other) const { return round == other.round && index == other.index; }
};

// Each answer lasts until the next. It keeps its memory, so that a repeated call allocates nothing.
class TransferSorter {
 public:
  TransferSorter(int ranks, int rank) : ranks_(ranks), rank_(rank) {}

  // The Send and Recv calls among `calls`. Throws if one that names this rank itself has no partner.
  std::span<const Transfer> ofGroup(std::span<const Call> calls);

  // A collective whose schedule is made of transfers.
  std::span<const Transfer> ofCollective(const Call& call, const Schedule& schedule);

 private:
  int ranks_;
  int rank_;
  std::vector<Transfer> transfers_;
  std::vector<std::array<int, 2>> counts_;  // Of receives and sends, by round. All zero between calls.
};

// Divides the blocks among the queues that the Sends and Recvs of one group use (see plan/routing.h). Each queue gets
// blocks of its own, so that none waits behind another, and a lone Send gets as many as it has channels.
class BlockShares {
 public:
  static constexpr int kLocalCopies = kMaxChannels;  // In place of a queue.

  void add(int queue, bool sends, int channels, double micros);
  // Returns the modelled time.
  double divide(int blocks);
  void assign(Work& work, int queue) const;

 private:
  struct Share {
    int wanted;
    int first;
    int count;
    std::array<double, 2> micros;  // Of its receives and its sends, if it has all the blocks that it wants.
  };

  std::array<Share, kMaxChannels + 1> shares_{};
};

}  // namespace tutti
