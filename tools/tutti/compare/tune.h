// `tutti tune`: times each algorithm and protocol beside the library's own choice, and keeps what it finds.
#pragma once

#include "tutti/compare/options.h"

namespace tutti::cli {

inline constexpr int kDefaultReplays = 10;

struct TuneOptions {
  CompareOptions measuring;  // Its sweep's `library` is the NCCL to tune; empty for Tutti.
  std::string output = "tutti-tuning.json";
  bool showsAll = false;
  bool choosesGraph = false;  // Without -G, GPUs get a graph, which keeps the launches from hiding the differences.
};

Exit tune(const TuneOptions& options);

}  // namespace tutti::cli
