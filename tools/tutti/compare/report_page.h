// Writes results as an HTML page, with plots, tables and the metadata of each run.
#pragma once

#include <span>
#include <string>

#include "tutti/compare/case_table.h"

namespace tutti::cli {

// The page is self-contained and has no script.
std::string reportPage(std::span<const SavedRun> runs);

}  // namespace tutti::cli
