// `tutti doctor`: the acceptance of a cluster in four steps, alone or under a launcher.
//
// The doctor's own processes touch no driver and no library under test. They only start errands, which do, and tell
// each other what came of them. So a hang or a crash is one more finding.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/failure.h"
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

perf::Exit run(const Options& options);

// If the command line is that of an errand, does the errand.
bool runSubprocess(int argc, char** argv);

}  // namespace tutti::doctor
