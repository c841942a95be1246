#include "health/rank_status.h"

#include <algorithm>

#include "base/wire.h"

namespace tutti {

uint64_t RankStatus::countOn(Track track) const {
  const auto found = std::ranges::find(latest, track, &RecordedCall::track);
  return found == latest.end() ? 0 : found->number;
}

void validate(const RecordedCalls& calls, int ranks) {
  for (const RecordedCall& call : calls) {
    wire::require(call.collective <= Collective::recv && call.type < ncclNumTypes && call.op <= ncclNumOps &&
                      call.root >= 0 && call.root < ranks,
                  "it describes an impossible call");
  }
}

void validate(const RankStatus& status, int ranks) {
  for (const RecordedCalls* calls : {&status.waiting, &status.latest, &status.recent}) validate(*calls, ranks);
  for (const DepartedRank& each : status.departed)
    wire::require(each.rank >= 0 && each.rank < ranks && each.how <= ExitReason::revoked, "it names an unknown rank");
}

}  // namespace tutti
