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
  std::function<void(const Results&)> onRow;
};

}  // namespace tutti::cli
