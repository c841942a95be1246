// Prints the lines and cells that the tables of all the tools have in common.
#pragma once

#include <cstdio>

#include "perf/worker.h"

namespace tutti::perf {

// Prints a line and flushes it, so that a pipe shows progress and a crash loses no output.
template <class... Args>
void printLine(fmt::format_string<Args...> format, Args&&... args) {
  std::puts(fmt::format(format, std::forward<Args>(args)...).c_str());
  std::fflush(stdout);
}

// Formats a number right-aligned in `width` characters, with two decimals, or fewer if those do not fit.
std::string fitted(double value, size_t width);

// The number of wrong elements, or N/A if they were not counted.
std::string wrongText(std::optional<uint64_t> wrong);

// Prints the placement of the ranks, any settings for a shared GPU, and each rank's process and device.
void printRanks(const Placement& placement, const std::string& sharingSettings, const std::vector<RankInfo>& ranks);

}  // namespace tutti::perf
