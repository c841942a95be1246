// `tutti env` lists the variables that are set, the mistakes among them and the plugins, and then all other variables.
#pragma once

#include <string>

#include "common/failure.h"

namespace tutti::cli {

struct EnvOptions {
  bool json = false;
  bool markdown = false;
  bool isBrief = false;
};

perf::Exit env(const EnvOptions& options);

// Returns the text of docs/settings.md. It does not depend on the environment.
std::string settingsPage();

}  // namespace tutti::cli
