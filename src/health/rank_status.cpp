#include "health/rank_status.h"

#include <algorithm>

#include "bootstrap/encoding.h"

namespace tutti {
namespace {

void requireSense(bool makesSense) {
  if (!makesSense) throw Error(ncclInternalError, "A rank's account of its calls makes no sense.");
}

}  // namespace

uint64_t RankStatus::countOn(Track track) const {
  const auto found = std::ranges::find(latest, track, &RecordedCall::track);
  return found == latest.end() ? 0 : found->number;
}

Bytes RankStatus::encode() const {
  return toBytes<uint8_t>(hasCaptured) + toBytes(waited) + toCounted(waiting) + toCounted(latest) + toCounted(recent) +
         toCounted(departed) + failure;
}

RankStatus RankStatus::decode(std::string_view bytes, int ranks) {
  RankStatus status{take<uint8_t>(bytes) != 0, take<std::chrono::milliseconds>(bytes),
                    takeCalls(bytes, ranks),   takeCalls(bytes, ranks),
                    takeCalls(bytes, ranks),   takeCounted<std::vector<DepartedRank>>(bytes),
                    std::string(bytes)};
  for (const DepartedRank& each : status.departed)
    requireSense(each.rank >= 0 && each.rank < ranks && each.how <= ExitReason::revoked);
  return status;
}

RecordedCalls takeCalls(std::string_view& bytes, int ranks) {
  auto calls = takeCounted<RecordedCalls>(bytes);
  for (const RecordedCall& call : calls) {
    requireSense(call.collective <= Collective::recv && call.type < ncclNumTypes && call.op <= ncclNumOps &&
                 call.root >= 0 && call.root < ranks);
  }
  return calls;
}

}  // namespace tutti
