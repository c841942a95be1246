// `tutti report`: saved runs side by side, as tables, as a page and as plots.
#pragma once

#include "common/failure.h"
#include "tutti/compare/board.h"

namespace CLI {
class App;
}

namespace tutti::cli {

enum class Quantity { time, bandwidth, ratio };

struct ReportOptions {
  std::vector<std::string> inputs;
  std::optional<double> thresholdPercent;
  std::string html;
  std::string svg;
  Quantity plotted = Quantity::time;
  std::string title;
};

CLI::App& addReport(CLI::App& app, ReportOptions& options);
Exit report(const ReportOptions& options);

// One HTML file that needs no other, and no script.
std::string reportPage(std::span<const SavedRun> runs);

// An SVG file with a title, a legend, and a panel for each board, all with equal axes. Empty if there is nothing to
// draw.
std::string plotFile(std::span<const Board> boards, Quantity quantity, const std::string& title);
// For a page: one panel, or nothing, in which column i has the stroke of swatch(i).
std::string plotPanel(const Board& board, Quantity quantity);
std::string swatch(size_t index);

}  // namespace tutti::cli
