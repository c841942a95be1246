// `tutti simulate`: predicts a sweep on a modelled cluster, with the files of `tutti compare`.
#pragma once

#include "perf/options.h"
#include "sim/simulator.h"
#include "tutti/compare/result_files.h"
#include "tutti/compare/variables.h"

namespace tutti::cli {

struct SimulateOptions {
  std::vector<std::string> arguments;
  perf::Options sweep;  // Only its collective, its sizes and its type.
  SimulationOptions simulation;
  std::vector<Variables> variations = {{}};
  ResultFiles files;
  std::string trace;
};

Exit simulate(const SimulateOptions& options);

}  // namespace tutti::cli
