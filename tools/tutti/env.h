// `tutti env`: every variable with its value, source and meaning, and the mistakes among them.
#pragma once

#include <string>

#include "common/failure.h"

namespace tutti::cli {

struct EnvOptions {
  bool json = false;
  bool markdown = false;
};

perf::Exit env(const EnvOptions& options);

// The text of docs/settings.md. It does not depend on the environment.
std::string settingsPage();

}  // namespace tutti::cli
