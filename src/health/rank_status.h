// What a rank tells of itself when it is asked where it stands, and when it leaves.
#pragma once

#include <chrono>
#include <string_view>

#include "bootstrap/frames.h"
#include "health/flight_recorder.h"

namespace tutti {

enum class ExitReason : uint32_t { died, exited, destroyed, aborted, revoked };

struct DepartedRank {
  int32_t rank;
  ExitReason how;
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

  Bytes encode() const;
  // Throws if the bytes are not those of a rank in a communicator of `ranks`.
  static RankStatus decode(std::string_view bytes, int ranks);
};

// Reads a counted list from the front of `bytes`, and checks it likewise.
RecordedCalls takeCalls(std::string_view& bytes, int ranks);

// By rank. One that has not answered has nothing.
using RankStatuses = std::vector<std::optional<RankStatus>>;

}  // namespace tutti
