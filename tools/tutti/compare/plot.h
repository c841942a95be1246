// Plots results over message size, in SVG. A panel is one pair of axes, with a curve for each column of a CaseTable.
#pragma once

#include <span>
#include <string>

#include "tutti/compare/case_table.h"

namespace tutti::cli {

enum class Quantity { time, bandwidth, ratio };

// Returns an SVG file with a title, a legend and a panel for each table, all with equal axes. It is empty if there is
// nothing to draw.
std::string plotFile(std::span<const CaseTable> tables, Quantity quantity, const std::string& title);

// Returns one panel without a legend, for an HTML page. It is empty if there is nothing to draw.
std::string plotPanel(const CaseTable& table, Quantity quantity);

// Returns a short line in the style that plotPanel gives to column `index`, for the page's legend.
std::string swatch(size_t index);

}  // namespace tutti::cli
