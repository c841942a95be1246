// Sweeps that each get new processes, because NCCL reads its variables only once, and may die of a bad value.
#pragma once

#include <csignal>

#include "tutti/compare/options.h"
#include "tutti/compare/variables.h"

namespace tutti::cli {

// While it lives, Ctrl-C ends the sweep in hand and makes later ones do nothing, so that the caller can still print
// the results so far. The destructor then ends the process by that signal. Nothing may have used CUDA before.
class IsolatedRuns {
 public:
  // `total` is the number of sweeps, for the progress line.
  IsolatedRuns(const CompareOptions& options, size_t total);
  IsolatedRuns(const IsolatedRuns&) = delete;
  IsolatedRuns& operator=(const IsolatedRuns&) = delete;
  ~IsolatedRuns();

  // Runs one collective, since NCCL may reject for one what it allows for another. `library` is kTutti or kNccl.
  // A failure becomes a refusal in the results, unless no other settings could mend it: then this fails too. An NCCL
  // that cannot run here is skipped, unless the user asked for it.
  void run(const char* library, const Variables& variables, const perf::Collective& collective);

  // Saves the results for the last time. It is a success if any sweep was, and none had wrong results.
  Exit finish();

  // Only rank 0 has them.
  const Results& results() const { return results_; }
  bool isLeader() const { return options_.sweep.launch.rank == 0; }

 private:
  void collect(int pipe, const std::string& library, const std::string& settings);
  void merge(Results update, const std::string& settings);

  CompareOptions options_;
  size_t total_;
  size_t begun_ = 0;
  bool skipsNccl_ = false;
  Results results_;
  std::vector<Exit> exits_;
  struct sigaction oldAction_ {};
};

}  // namespace tutti::cli
