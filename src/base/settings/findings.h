// The usual mistakes in settings, which init logs and `tutti env` prints.
#pragma once

#include <string>
#include <vector>

#include "base/settings/settings.h"

namespace tutti {

struct Finding {
  // A warning means that the user does not get what they asked for, here or from real NCCL.
  enum class Level { note, warning };

  Level level;
  std::string variable;  // Empty if it is about a file.
  std::string text;
};

std::vector<Finding> examine(const Settings& settings);

// Logs each variable that is set, and each finding that this process has not logged before.
void logSettings(const Settings& settings);

}  // namespace tutti
