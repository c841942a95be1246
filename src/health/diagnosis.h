// Puts into words what the ranks' flight recorders show.
#pragma once

#include <map>

#include "bootstrap/control_plane.h"
#include "health/rank_status.h"

namespace tutti {

// "collective 412 (AllReduce, count 1000, float32, sum)", or "Send 3 to rank 1 (4000 bytes)".
std::string describe(const RecordedCall& call);
// "died", "has exited" and so on.
const char* describe(ExitReason how);

// `calls` are by rank, and should have matched. Empty if they do.
std::string describeMismatch(const ControlPlane& plane, const std::map<int, RecordedCall>& calls);

// Why this rank is waiting.
std::string describeStall(const ControlPlane& plane, const RankStatuses& statuses);

// The lines of `tutti status`.
std::string describeStatuses(const ControlPlane& plane, const RankStatuses& statuses);

}  // namespace tutti
