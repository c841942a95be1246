// What `tutti compare` and `tutti tune` are asked to measure.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "perf/options.h"
#include "tutti/compare/result_files.h"
#include "tutti/compare/variables.h"

namespace tutti::cli {

struct CompareOptions {
  perf::Options sweep;  // Its `library` is the NCCL to compare with, or empty for the system's.
  std::vector<const perf::Collective*> collectives;
  std::string only;  // kTutti, kNccl, or nothing for both.
  int repeats = 5;
  std::optional<double> budgetMilliseconds;  // The longest that one timed loop should take.
  bool alsoDirect = false;                   // Repeats each sweep without its graph.
  bool copies = false;
  std::optional<size_t> unalignedBytes;
  ResultFiles files;
  std::vector<std::string> arguments;
  std::vector<Variables> variations;  // The combinations of variables that --vary asks for.
  // If this is set, it is called with the results so far after every row, and nothing is printed.
  std::function<void(const Results&)> onRow;
};

}  // namespace tutti::cli
