// Pairwise: Send, Recv, AlltoAll, Gather and Scatter as plain transfers, in the rounds that transfers.h describes.
#include "algo/registry.h"
#include "algo/transfers.h"

namespace tutti {

Schedule pairwiseSchedule(const ScheduleRequest& request) {
  const CollectiveInfo& about = info(request.collective);
  if (request.collective == Collective::send || request.collective == Collective::recv)
    return transferSchedule(request.collective, request.root);
  const auto transfers = [&](int sender, int receiver) {
    return about.input.heldBy(sender, request.root) && about.output.heldBy(receiver, request.root);
  };
  const int ranks = request.ranks();
  const int rank = request.rank;
  Schedule schedule{{.chunks = ranks}, std::vector<Lane>(kTransferLanes)};
  if (transfers(rank, rank)) schedule.lanes[kSendLane].step(rank).from(input).to(output);
  for (int round = 1; round < ranks; ++round) {
    // A block of the input is numbered by where it goes, and a block of the output by where it came from.
    const int receiver = wrap(rank + round, ranks);
    const int sender = wrap(rank - round, ranks);
    if (transfers(rank, receiver)) schedule.lanes[kSendLane].step(receiver).from(input).to(peer(receiver));
    if (transfers(sender, rank)) schedule.lanes[kReceiveLane].step(sender).from(peer(sender)).to(output);
  }
  return schedule;
}

}  // namespace tutti
