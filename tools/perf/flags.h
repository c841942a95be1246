// The command-line flags, which are nccl-tests' with a few more.
#pragma once

#include "perf/options.h"

namespace CLI {
class App;
}

namespace tutti::perf {

// Adds the flags for processes that are started by hand.
void addLaunchFlags(CLI::App& app, LaunchFlags& launch);

// Adds the flags that describe a sweep. The values already in `options` are the defaults.
void addSweepFlags(CLI::App& app, Options& options);

// Returns false if the flags asked for help or the version, which has then been printed.
bool parseFlags(CLI::App& app, int argc, char** argv);

// Adds what a launcher says to the parsed flags, and fails if they contradict each other.
void finishOptions(Options& options);

struct PerfOptions {
  Options sweep;
  int cycles = 1;  // Zero is for ever.
  std::string jsonPath;
  std::optional<double> minBandwidth;
  std::vector<std::string> arguments;
};

// The command line of a *_perf program. Empty if there is nothing to run.
std::optional<PerfOptions> parsePerfFlags(const Collective& collective, int argc, char** argv);

}  // namespace tutti::perf
