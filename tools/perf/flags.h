// Parses the command line of a sweep. The flags are those of nccl-tests, with a few more.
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

// Completes the parsed options with the launcher's rank and size, and fails if the options contradict each other.
void finishOptions(Options& options);

struct PerfOptions {
  Options sweep;
  int cycles = 1;  // Zero repeats the sweep for ever.
  bool showsCpuTime = false;
  bool showsTimestamps = false;
  bool showsMemory = false;
  int skippedIterations = 0;
  std::string jsonPath;
  std::optional<double> minBandwidth;
  std::vector<std::string> arguments;
};

// Parses the command line of a *_perf program. Returns nothing if it only asked for help or the version.
std::optional<PerfOptions> parsePerfFlags(const Collective& collective, int argc, char** argv);

// The parts of addSweepFlags() and finishOptions() that concern the sizes and the type.
void addSizeFlags(CLI::App& app, Options& options);
void checkSizes(const Options& options);

}  // namespace tutti::perf
