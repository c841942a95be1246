// `tutti compare`: sweeps on Tutti and on NCCL, with the same ranks, buffers, streams and timing loop.
#pragma once

#include "perf/options.h"
#include "tutti/compare/result_files.h"
#include "tutti/compare/variables.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace tutti::cli {

struct CompareOptions {
  perf::Options sweep;  // Its `library` is the peer; empty for the system's NCCL.
  std::vector<const perf::Collective*> collectives;
  std::string only;  // kTutti, kNccl, or nothing for both.
  int repeats = 5;
  std::optional<double> budgetMilliseconds;  // For one timed loop.
  bool alsoDirect = false;                   // Repeats each sweep without its graph.
  bool copies = false;
  std::optional<size_t> unalignedBytes;
  ResultFiles files;
  std::vector<std::string> arguments;
  std::vector<Variables> variations;  // Of --vary.
  // If there is one, it gets the results after every row, and nothing is printed.
  std::function<void(const Results&)> relay;
};

// A flag that takes the name of a file.
CLI::Option* addFile(CLI::App& command, const char* name, std::string& path, const char* help);

CLI::App& addCompare(CLI::App& app, CompareOptions& options);
// Completes the parsed options, and fails if they contradict each other.
void settleCompare(const CLI::App& command, std::vector<std::string> arguments, CompareOptions& options);

// The flags of its own on which launched processes must agree.
std::string programOf(const CompareOptions& options);

Exit compare(const CompareOptions& options);
// Runs the sweeps under each of the variations, and sets them side by side.
Exit vary(const CompareOptions& options);

}  // namespace tutti::cli
