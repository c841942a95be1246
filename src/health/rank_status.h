// What a rank reports about itself in reply to a status query, and in its exit notice.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "health/flight_recorder.h"

namespace tutti {

enum class ExitReason : uint32_t { died, exited, destroyed, aborted, revoked };

struct DepartedRank {
  int32_t rank;
  ExitReason how;

  friend auto wireFields(DepartedRank& self) { return std::tie(self.rank, self.how); }
};

struct RankStatus {
  bool hasLostCount = false;           // See FlightRecorder.
  std::chrono::milliseconds waited{};  // How long it has made no progress. Zero if it is not waiting.
  bool isIssuing = false;              // Whether that wait is the issuing thread's, and not a kernel's.
  RecordedCalls waiting;               // The batch in which it waits, if the recorder still has that.
  RecordedCalls latest;                // The last call of each track.
  RecordedCalls recent;                // Its last few calls, oldest first.
  std::vector<DepartedRank> departed;  // The ranks that it knows to have left.
  std::string failure;                 // The text of its async error, if it has one.

  bool isWaiting() const { return waited.count() > 0; }
  // How many calls it has made on `track`.
  uint64_t countOn(Track track) const;

  friend auto wireFields(RankStatus& self) {
    return std::tie(self.hasLostCount, self.waited, self.isIssuing, self.waiting, self.latest, self.recent,
                    self.departed, self.failure);
  }
};

// These check what another rank has sent. They throw unless it can have come from a communicator of `ranks` ranks.
void validate(const RecordedCalls& calls, int ranks);
void validate(const RankStatus& status, int ranks);

// Indexed by rank. The entry of a rank that has not replied is empty.
using RankStatuses = std::vector<std::optional<RankStatus>>;

}  // namespace tutti
