// The schedules of TUTTI_SCHEDULE_FILE: reading and proving them, and telling them apart.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "algo/analysis.h"
#include "base/settings/settings.h"

namespace tutti {

// The labels of schedule files start so, and no algorithm's name does.
inline constexpr std::string_view kCustomLabelPrefix = "Custom-";

struct ScheduleFile {
  std::string entry;  // Its part of the variable: the path, and the range of sizes if there is one.
  // The calls that it serves, by the bytes of a rank's larger buffer. Both ends are included.
  size_t leastBytes = 0;
  size_t mostBytes = SIZE_MAX;
  JobSchedule schedule;
  Lowering lowering = Lowering::none;
  std::string label;  // Its name in a tuning file. It is equal only for equal schedules, wherever they are stored.

  bool fits(Collective collective, int root, size_t bytes) const {
    return collective == schedule.collective && root == schedule.root && bytes >= leastBytes && bytes <= mostBytes;
  }
  // For comparing ranks and telling the user of a difference.
  std::string fingerprint() const;
};

// Both throw unless each schedule is right and every executor can run it. `source` names it in messages.
ScheduleFile provedSchedule(JobSchedule schedule, const std::string& source = "The schedule");
std::vector<ScheduleFile> readScheduleFiles(const Settings& settings);

}  // namespace tutti
