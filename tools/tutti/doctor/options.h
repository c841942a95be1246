// The flags of `tutti doctor`, which docs/doctor.md describes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "perf/launch.h"

namespace tutti::doctor {

struct Options {
  perf::LaunchFlags launchFlags;
  std::vector<int> steps = {1, 2, 3, 4};
  bool json = false;
  bool isStrict = false;
  bool wantsNccl = true;
  std::string nccl;
  std::string sysfs = "/sys";
  std::optional<size_t> mostBytes;
  std::optional<double> lineGigabits;
  int leastPercent = 70;
  int rounds = 7;
  int timeoutSeconds = 60;
};

}  // namespace tutti::doctor
