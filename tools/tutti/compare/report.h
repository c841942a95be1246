// `tutti report`: sets saved runs side by side, as tables, as a page and as plots.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/failure.h"
#include "sim/simulator.h"
#include "tutti/compare/plot.h"

namespace tutti::cli {

struct ReportOptions {
  std::vector<std::string> inputs;
  std::optional<double> thresholdPercent;
  std::string html;
  std::string svg;
  Quantity plotted = Quantity::time;
  std::string title;
  SimulationOptions expected;  // Unless its node is given, nothing is expected.
};

Exit report(const ReportOptions& options);

}  // namespace tutti::cli
