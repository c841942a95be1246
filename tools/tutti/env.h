// `tutti env` lists every variable with its value, source and meaning, and then the mistakes that it finds among them.
#pragma once

#include <string>

#include "common/failure.h"

namespace tutti::cli {

struct EnvOptions {
  bool json = false;
  bool markdown = false;
};

perf::Exit env(const EnvOptions& options);

// Returns the text of docs/settings.md. It does not depend on the environment.
std::string settingsPage();

}  // namespace tutti::cli
