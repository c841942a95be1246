// Runs each sweep in newly forked processes, and collects their results. NCCL needs that to be measured under several
// settings, because it reads its variables only once in a process, and may crash on a bad value.
#pragma once

#include <csignal>

#include "tutti/compare/options.h"
#include "tutti/compare/variables.h"

namespace tutti::cli {

// While this object exists, Ctrl-C ends the current sweep and makes later ones do nothing, so that the caller can still
// print the results so far. The destructor then raises the signal again. Nothing may have used CUDA before, because
// CUDA does not survive a fork.
class IsolatedRuns {
 public:
  // `total` is the number of sweeps, for the progress line.
  IsolatedRuns(const CompareOptions& options, size_t total);
  IsolatedRuns(const IsolatedRuns&) = delete;
  IsolatedRuns& operator=(const IsolatedRuns&) = delete;
  ~IsolatedRuns();

  // Runs the sweeps of one collective, since NCCL may reject a setting for one collective and accept it for another.
  // `library` is kTutti or kNccl.
  //
  // A failed sweep is recorded as a Refusal. If the failure does not depend on the settings, such as bad usage, this
  // process fails too. An NCCL that cannot run on this machine is skipped, unless the user asked for it.
  void run(const char* library, const Variables& variables, const perf::Collective& collective);

  // Saves the final results. Returns success if at least one sweep succeeded and none had wrong results.
  Exit finish();

  // Only the process of rank 0 has samples.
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
