// The schedule of TUTTI_SCHEDULE_FILE: reading and proving it, costing it, and checking that all ranks have the same.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "algo/schedule_json.h"
#include "base/settings/settings.h"
#include "plan/cost.h"

namespace tutti {

// Nothing if the variable is not set. Throws unless the schedule is right and every executor can run it.
std::optional<JobSchedule> readScheduleFile(const Settings& settings);

Shape shapeOf(const JobSchedule& schedule);

// A few words, which are equal only for equal schedules.
std::string fingerprintOf(const std::optional<JobSchedule>& schedule);
// Takes each rank's fingerprint, and throws if they differ.
void requireOneSchedule(const std::vector<std::string>& fingerprints);

}  // namespace tutti
