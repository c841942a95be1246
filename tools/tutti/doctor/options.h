// The flags of `tutti doctor`, which docs/doctor.md describes.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "perf/launch.h"
#include "sim/simulator.h"

namespace tutti::doctor {

struct Options {
  perf::LaunchFlags launchFlags;
  std::vector<int> steps = {1, 2, 3, 4};
  bool json = false;
  bool isStrict = false;
  bool wantsNccl = true;
  std::string nccl;
  std::string machine;
  std::string sysfs = "/sys";
  std::optional<size_t> mostBytes;
  std::optional<double> lineGigabits;
  int leastPercent = static_cast<int>(std::lround(100 * kExpectedShare));
  int rounds = 7;
  int timeoutSeconds = 60;
};

}  // namespace tutti::doctor
