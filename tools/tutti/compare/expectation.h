// `tutti report --expect`: sets a measured run against the simulator's prediction, and looks for the cause of a
// shortfall.
#pragma once

#include "sim/simulator.h"
#include "tutti/compare/case_table.h"

namespace tutti::cli {

struct Expectation {
  Results predicted;                 // For each case and size of the run.
  std::vector<std::string> verdict;  // Lines to print.
};

// The ranks are the run's. So are the nodes, unless the options give them.
Expectation expectationOf(const Results& measured, const SimulationOptions& options);

}  // namespace tutti::cli
