// Checks the settings for common mistakes, such as a misspelt name or a value that real NCCL reads differently. Each
// result is a "finding". Init logs them, and `tutti env` prints them.
#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "base/settings/settings.h"

namespace tutti {

struct Finding {
  // A warning means that the user does not get what they asked for, here or from real NCCL.
  enum class Level { note, warning };

  Level level;
  std::string variable;  // Empty if the finding is about a whole file.
  std::string text;
  bool failsInit = false;
};

std::vector<Finding> examine(const Settings& settings);

// Logs each variable that is set, and each finding that this process has not logged before.
void logSettings(const Settings& settings);

// Adds to an error where a variable was set, if that was in a file and the error names it or the path that it holds.
Error withOrigins(const Error& error, const Settings& settings);

}  // namespace tutti
