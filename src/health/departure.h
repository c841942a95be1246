// A *departure* is a peer's leaving the communicator, by any means. This file decides when one is to blame for a wait.
//
// A departure is not itself a failure. The ranks of a healthy job end at different times, some without an exit notice,
// and the others may still be reading its data or making calls among themselves. So a departure counts only against a
// call that has been stuck for a *grace period*.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "health/rank_status.h"

namespace tutti {

// Whether a rank had done its part in all the calls that it had made. It is `perhaps` if kernels may have been queued,
// or if it left no notice.
enum class Finished : uint32_t { no, perhaps, yes };

// What a rank tells its peers when it stops working, unless it is killed.
struct ExitNotice {
  ExitReason how;
  Finished finished;
  RankStatus status;

  friend auto wireFields(ExitNotice& self) { return std::tie(self.how, self.finished, self.status); }
};

// What a rank passes on to its neighbours. Only those of a departed rank learn of it at first hand, and they may be
// too busy to make the call in which they would blame it.
struct DepartureNews {
  int32_t rank;
  ExitReason how;
  Finished finished;
  std::optional<uint64_t> collectives;

  friend auto wireFields(DepartureNews& self) { return std::tie(self.rank, self.how, self.finished, self.collectives); }
};

struct Departure {
  ExitReason how = ExitReason::died;
  Finished finished = Finished::perhaps;
  // How many calls it had made that need a counterpart here.
  struct Counts {
    uint64_t collectives;
    // So they stay if its notice has not come: a rank that has links with us is a neighbour.
    uint64_t recvsFromUs = 0;
    uint64_t sendsToUs = 0;
  };
  std::optional<Counts> counts;                   // Unknown if it died.
  std::chrono::steady_clock::time_point noticed;  // When this rank learned of it.

  // Whether the peer is known not to have made the call that matches our `call`.
  bool neverMade(const RecordedCall& call) const {
    if (!counts) return false;
    if (call.collective == Collective::send) return call.number > counts->recvsFromUs;
    if (call.collective == Collective::recv) return call.number > counts->sendsToUs;
    return call.number > counts->collectives;
  }

  // How long `batch` may be stuck before this departure, that of `rank`, is blamed. Returns nothing if it cannot be the
  // cause. `isAwaited` says that the executor is waiting for that very rank.
  std::optional<std::chrono::milliseconds> graceFor(RecordedCalls batch, int rank, bool isAwaited) const {
    std::erase_if(batch, [](const RecordedCall& call) { return call.isEmpty() && !call.isTransfer(); });
    const auto needsThatRank = [&](const RecordedCall& call) {
      return call.involves(rank) && (finished == Finished::no || neverMade(call));
    };
    if (std::ranges::any_of(batch, needsThatRank)) return kShortGrace;
    if (finished == Finished::yes && counts) return std::nullopt;
    const auto involvesIt = [&](const RecordedCall& call) { return call.involves(rank); };
    if (isAwaited && std::ranges::any_of(batch, involvesIt)) return kShortGrace;
    // No rank can finish a call without a root before every rank in it has entered. So if the peer did finish such a
    // call, we are not waiting for some other, slow rank, and if it did not, it is the cause.
    const auto needsNobodyElse = [&](const RecordedCall& call) {
      return call.involves(rank) && !info(call.collective).rooted;
    };
    if (batch.empty() || !std::ranges::all_of(batch, needsNobodyElse)) return std::nullopt;
    return how == ExitReason::died ? kShortGrace : kLongGrace;
  }

  // The grace periods allow for data that the peer sent before it left and that is still on its way. The short one
  // applies when the call is known to need the peer, and the long one when that is only likely.
  static constexpr std::chrono::milliseconds kShortGrace{500};
  static constexpr std::chrono::milliseconds kLongGrace{5000};
};

}  // namespace tutti
