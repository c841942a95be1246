// Turns what the ranks' flight recorders show into the text of errors, stall warnings and `tutti status`.
#pragma once

#include <map>

#include "bootstrap/control_plane.h"
#include "health/rank_status.h"

namespace tutti {

// "collective 412 (AllReduce, count 1000, float32, sum)", or "Send 3 to rank 1 (4000 bytes)".
std::string describe(const RecordedCall& call);
// "died", "has exited" and so on.
const char* describe(ExitReason how);

// Says how `calls`, which are keyed by rank and should match, differ. Returns an empty string if they do match.
std::string describeMismatch(const ControlPlane& plane, const std::map<int, RecordedCall>& calls);

// Says which call this rank is waiting in, and which ranks it is waiting for.
std::string describeStall(const ControlPlane& plane, const RankStatuses& statuses);

// The lines of `tutti status`.
std::string describeStatuses(const ControlPlane& plane, const RankStatuses& statuses);

}  // namespace tutti
