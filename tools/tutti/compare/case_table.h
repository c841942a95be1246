// Arranges the results of one or more runs as tables, for the terminal, the HTML page and the plots.
//
// Each case (see results.h) has one table, with a row for each size. A column is one library under one set of settings
// in one run. A column's baseline is the other column against which its ratios are computed.
#pragma once

#include <map>
#include <span>

#include "tutti/compare/results.h"

namespace tutti::cli {

struct SavedRun {
  std::string name;  // The file's name. It is empty if this is the only run.
  Results results;
};

// A column has no samples if its library failed under these settings.
struct Column {
  const SavedRun* run;
  std::string library;
  std::string settings;
  std::map<uint64_t, const Sample*> samples;
  std::optional<size_t> baseline;  // The index of the baseline column.

  const Sample* at(uint64_t bytes) const;
  std::string label() const;
};

struct CaseTable {
  Case what;
  std::vector<Column> columns;
  std::vector<uint64_t> sizes;

  std::string title() const;
  // The baseline's time over the column's, at each size where both have right results. Above 1, the column is faster.
  std::map<uint64_t, double> ratios(const Column& column) const;
  // Whether the column is the fastest at this size among several columns of the same library and run.
  bool isFastest(const Column& column, uint64_t bytes) const;
  // The table as text: a row of titles, a row for each size, and a row of geometric means if there are ratios. The
  // titles name the columns by number.
  std::vector<std::vector<std::string>> cells() const;
};

inline constexpr char kTableKey[] =
    "* marks a library's fastest settings. [1]/[2] is the time of [1] over that of [2], so above 1, [2] is faster.";

// Builds the tables, which point into `runs`. In a single run, NCCL is the baseline of Tutti. With several runs, the
// baselines are in the first.
std::vector<CaseTable> tablesOf(std::span<const SavedRun> runs);

// A run's libraries, hardware, command, variables and failures, as pairs of a name and a value.
std::vector<std::pair<std::string, std::string>> metadataOf(const Results& results);

void printMetadata(const SavedRun& run);
void printTables(std::span<const CaseTable> tables);

}  // namespace tutti::cli
