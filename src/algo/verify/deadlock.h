// Finds the cause of a deadlock among all the steps that it has blocked.
#pragma once

#include <string>
#include <vector>

#include "algo/step_order.h"

namespace tutti {

// Most blocked steps only wait behind others. This names one that waits for a lane that has finished, or else the
// shortest cycle of steps that wait for each other. A long cycle is given by its two ends.
std::string describeDeadlock(const std::vector<BlockedStep>& blocked);

}  // namespace tutti
