// `tutti show` and `tutti verify`: what a schedule does, and whether it is right.
#pragma once

#include <optional>
#include <string>

#include "common/failure.h"

namespace tutti::cli {

inline constexpr int kMostRanksShown = 256;

struct ShowOptions {
  std::string collective;  // Empty if there is a file.
  std::string algorithm;   // Empty for the first that serves the collective.
  std::string file;
  std::string machine;
  std::optional<int> ranks;
  std::optional<int> nodes;
  int root = 0;
  std::optional<int> channel;  // Unset, the schedules of all channels are kept.
  std::string size = "1M";
  // Each of these three is in place of a schedule.
  bool slots = false;
  bool fifo = false;
  bool trees = false;
  bool json = false;
  std::string htmlOutput;
  std::string svgOutput;
};

inline constexpr const char* kCollectiveWords =
    "all_reduce, all_gather, reduce_scatter, broadcast, reduce, alltoall, gather, scatter";
// The words that --algo takes.
std::string algorithmWords();

perf::Exit show(const ShowOptions& options);
perf::Exit verify(const std::string& file);

}  // namespace tutti::cli
