#include "algo/transfers.h"

#include <algorithm>

namespace tutti {

Schedule transferSchedule(Collective collective, int peerRank) {
  Schedule schedule{{}, std::vector<Lane>(kTransferLanes)};
  if (collective == Collective::send) {
    schedule.lanes[kSendLane].step(0).from(input).to(peer(peerRank));
  } else {
    schedule.lanes[kReceiveLane].step(0).from(peer(peerRank)).to(output);
  }
  return schedule;
}

Schedule selfTransferSchedule() {
  Schedule schedule{{}, std::vector<Lane>(kTransferLanes)};
  schedule.lanes[kSendLane].step(0).from(input).to(output);
  return schedule;
}

bool isMadeOfTransfers(const Schedule& schedule, Collective collective) {
  if (!info(collective).pairwise || schedule.lanes.size() != kTransferLanes) return false;
  std::vector<bool> isServed;
  // A step must be the only one for its chunk, which is numbered as the peer.
  const auto movesOneBlock = [&](const Step& step, const Place& fifo) {
    if (step.chunks.count != 1 || step.sources.size() != 1 || step.destinations.size() != 1) return false;
    const int chunk = step.chunks.at(0, schedule.form.chunks);
    if (isServed[chunk] || (fifo.isPeer() && fifo.index != chunk)) return false;
    isServed[chunk] = true;
    return true;
  };
  const auto sends = [&](const Step& step) {
    const Place& to = step.destinations[0];
    return step.sources[0] == input && (to.isPeer() || to == output) && movesOneBlock(step, to);
  };
  const auto receives = [&](const Step& step) {
    return step.sources[0].isPeer() && step.destinations[0] == output && movesOneBlock(step, step.sources[0]);
  };
  isServed.assign(schedule.form.chunks, false);
  if (!std::ranges::all_of(schedule.lanes[kSendLane].steps, sends)) return false;
  isServed.assign(schedule.form.chunks, false);
  return std::ranges::all_of(schedule.lanes[kReceiveLane].steps, receives);
}

}  // namespace tutti
