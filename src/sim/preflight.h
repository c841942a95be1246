// Says, without starting a job, what init would make of the settings on this machine. It runs the code that init runs,
// but listens on no port and connects to nothing.
#pragma once

#include <string>
#include <vector>

#include "base/settings/findings.h"

namespace tutti {

// All that examine() finds, after the settings with which init would fail and the plugins that it could not use.
std::vector<Finding> preflight(const Settings& settings);

struct PluginReport {
  const char* kind;  // "net" or "tuner".
  std::string name;
  std::string path;
  int version;
  std::vector<std::string> devices;

  std::string describe() const;
};

// Those that a job would use.
std::vector<PluginReport> reportPlugins(const Settings& settings);

}  // namespace tutti
