// The job that a user asks about.
#pragma once

#include <string>

namespace tutti::cli {

inline constexpr int kMostImaginedRanks = 1 << 20;

// Zero leaves a count to follow from the others and from the machine.
struct JobOptions {
  std::string file;  // Empty for this machine.
  int nodes = 0;
  int ranks = 0;
  int processes = 0;  // On each node.
};

}  // namespace tutti::cli
