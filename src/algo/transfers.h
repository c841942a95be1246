// A *transfer* is one Send, one Recv, or a rank's copy to itself. A schedule that only moves whole blocks, straight
// from their senders to their receivers, is lowered to transfers, which spreads its peers over the channels.
//
// Transfers run in rounds. In round k a rank sends to the rank k places after it, in one lane, and receives from the
// rank k places before it, in another. Both ends of a transfer give it the same round, so the earliest unfinished round
// can always finish, however few transfers a rank can run at once.
#pragma once

#include "algo/schedule.h"

namespace tutti {

inline constexpr int kSendLane = 0;
inline constexpr int kReceiveLane = 1;
inline constexpr int kTransferLanes = 2;

constexpr int roundOf(int sender, int receiver, int ranks) { return wrap(receiver - sender, ranks); }

// One Send or one Recv of a single chunk.
Schedule transferSchedule(Collective collective, int peerRank);
// A copy from input to output that has as many lanes as those, so that it can share their launch.
Schedule selfTransferSchedule();

// Whether one rank's schedule is made of transfers: one lane that sends blocks of the input, at most one to each rank,
// and another that receives blocks of the output.
bool isMadeOfTransfers(const Schedule& schedule, Collective collective);

}  // namespace tutti
