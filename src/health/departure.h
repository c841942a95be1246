// A rank that has left, and whether a call can end without it.
//
// Leaving is no failure. The ranks of a healthy job end at different times, some without a word, and the others may
// still have its data to read, or business among themselves. So a departure counts only against a call that is stuck.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "health/rank_status.h"

namespace tutti {

// Whether a rank had done its part in all the calls that it had made.
enum class Finished : uint32_t { no, perhaps, yes };

// What a rank tells its peers when it stops working, unless it is killed.
struct ExitNotice {
  ExitReason how;
  Finished finished;
  RankStatus status;

  friend auto wireFields(ExitNotice& self) { return std::tie(self.how, self.finished, self.status); }
};

struct Departure {
  ExitReason how = ExitReason::died;
  Finished finished = Finished::no;
  // How many calls it had made that need a counterpart here.
  struct Counts {
    uint64_t collectives;
    uint64_t recvsFromUs;
    uint64_t sendsToUs;
  };
  std::optional<Counts> counts;                   // Unknown if it died, or if graph replays hide them.
  std::chrono::steady_clock::time_point noticed;  // When this rank learned of it.

  bool neverMade(const RecordedCall& call) const {
    if (!counts) return false;
    if (call.collective == Collective::send) return call.number > counts->recvsFromUs;
    if (call.collective == Collective::recv) return call.number > counts->sendsToUs;
    return call.number > counts->collectives;
  }

  // How long `batch` may be stuck before `rank`'s going is taken for the reason, if it can be. An empty batch is one
  // that we know nothing of.
  std::optional<std::chrono::milliseconds> graceFor(const RecordedCalls& batch, int rank) const {
    const auto needsThatRank = [&](const RecordedCall& call) {
      return call.involves(rank) && (finished == Finished::no || neverMade(call));
    };
    if (batch.empty() ? finished == Finished::no : std::ranges::any_of(batch, needsThatRank)) return kShortGrace;
    // Had it finished one of these, no slow rank would be left to wait for: none ends them before all have entered.
    const auto needsNobodyElse = [&](const RecordedCall& call) {
      return call.involves(rank) && !info(call.collective).rooted;
    };
    const bool isInDoubt = finished == Finished::perhaps || !counts;
    if (isInDoubt && !batch.empty() && std::ranges::all_of(batch, needsNobodyElse)) return kLongGrace;
    return std::nullopt;
  }

  // What a rank had sent before it left arrives within the first, or surely the second.
  static constexpr std::chrono::milliseconds kShortGrace{500};
  static constexpr std::chrono::milliseconds kLongGrace{5000};
};

}  // namespace tutti
