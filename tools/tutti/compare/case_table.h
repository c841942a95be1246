// Results of one run or several, set side by side: a board for each case, with a column for each contender.
#pragma once

#include <map>
#include <span>

#include "tutti/compare/results.h"

namespace tutti::cli {

struct SavedRun {
  std::string name;  // Empty if there is no other to tell it from.
  Results results;
};

// One library under one set of settings in one run. It has no samples if it refused them.
struct Column {
  const SavedRun* run;
  std::string library;
  std::string settings;
  std::map<uint64_t, const Sample*> samples;
  std::optional<size_t> baseline;  // The column that its ratios are against.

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
  // Whether it is the fastest of several settings of its library in its run.
  bool isFastest(const Column& column, uint64_t bytes) const;
  // The titles, a row for each size, and one of geometric means if there are ratios. Columns go by their numbers.
  std::vector<std::vector<std::string>> cells() const;
};

inline constexpr char kTableKey[] =
    "* marks a library's fastest settings. [1]/[2] is the time of [1] over that of [2], so above 1, [2] is faster.";

// They point into `runs`. In a single run, Tutti's baseline is NCCL. Among several, baselines are in the first.
std::vector<CaseTable> tablesOf(std::span<const SavedRun> runs);

// What a reader should know of a run, as names and values.
std::vector<std::pair<std::string, std::string>> metadataOf(const Results& results);

void printMetadata(const SavedRun& run);
void printTables(std::span<const CaseTable> tables);

}  // namespace tutti::cli
