// `tutti tune`: times each algorithm and protocol beside the library's own choice. For Tutti it writes a tuning file,
// and for NCCL it prints the best settings.
#pragma once

#include "tutti/compare/options.h"

namespace tutti::cli {

inline constexpr int kDefaultReplays = 10;

struct TuneOptions {
  CompareOptions measuring;  // Its sweep's `library` is the NCCL to tune; empty for Tutti.
  std::string output = "tutti-tuning.json";
  bool showsAll = false;
  // Set if -G was not given. GPUs then use a graph, so that launch overhead does not hide the differences.
  bool choosesGraph = false;
};

Exit tune(const TuneOptions& options);

}  // namespace tutti::cli
