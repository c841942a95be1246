// Proves a schedule right by running it on symbols in place of numbers.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "algo/collective.h"
#include "algo/schedule.h"
#include "algo/symbolic_run.h"

namespace tutti {

// Checks the schedules of all ranks, one a rank, out of place and in place:
//  - every output chunk ends with each contribution that belongs there exactly once, and no other;
//  - a reduction is completed once, when it has them all;
//  - no rank waits forever when a FIFO holds `fifoCapacity` messages, and no message is left unread;
//  - no two lanes touch a chunk in an order that timing could change.
// Each FIFO has one writer and one reader that block, so one run stands for every interleaving.
// Returns the first flaw found, as a sentence. `observer` follows the run out of place.
std::optional<std::string> findError(Collective collective, int root, const std::vector<Schedule>& schedules,
                                     int fifoCapacity = kMessagesPerFifo, const StepObserver& observer = {});

}  // namespace tutti
