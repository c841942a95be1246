// What a rank tells of itself when it is asked where it stands, and when it leaves.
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
  bool hasCaptured = false;
  std::chrono::milliseconds waited{};  // Without progress. Zero if it is not waiting.
  RecordedCalls waiting;               // The batch in which it waits, if the recorder still has that.
  RecordedCalls latest;                // The last call of each track.
  RecordedCalls recent;
  std::vector<DepartedRank> departed;  // Those whom it has seen go.
  std::string failure;

  bool isWaiting() const { return waited.count() > 0; }
  uint64_t countOn(Track track) const;

  friend auto wireFields(RankStatus& self) {
    return std::tie(self.hasCaptured, self.waited, self.waiting, self.latest, self.recent, self.departed, self.failure);
  }
};

// These check what another rank has sent. They throw unless it can have come from a communicator of `ranks` ranks.
void validate(const RecordedCalls& calls, int ranks);
void validate(const RankStatus& status, int ranks);

// By rank. One that has not answered has nothing.
using RankStatuses = std::vector<std::optional<RankStatus>>;

}  // namespace tutti
