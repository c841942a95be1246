// Measures one operation on each library, by turns and with equal loops.
#pragma once

#include <list>

#include "perf/communicators.h"
#include "tutti/compare/options.h"

namespace tutti::cli {

// One line of the table: a sample of each library, Tutti's first, and then one of the copies if they are wanted.
using Row = std::vector<Sample>;

// How an operation is to be run.
struct SweepPoint {
  perf::Operation operation;
  bool graph = false;
  std::string unaligned;

  Case asCase() const;
};

// The heats of one case, which make one table.
using Sweep = std::vector<SweepPoint>;

std::vector<Sweep> planSweeps(const CompareOptions& options);
size_t pointsIn(const std::vector<Sweep>& sweeps);

// All workers make the same calls together.
class Comparison {
 public:
  // The libraries must outlive it.
  Comparison(const perf::Worker& worker, const std::vector<perf::Library>& libraries, const CompareOptions& options);

  // Adds communicators that are made under these variables. Only Tutti reads them again in a running process.
  void addCandidate(const perf::Library& library, const Variables& variables);
  const perf::Communicators& first() const { return candidates_.front(); }

  Row measure(const SweepPoint& point) const;

 private:
  perf::Options loopFor(const SweepPoint& point) const;
  int fitInBudget(double microseconds, int most) const;

  const CompareOptions& options_;
  std::list<perf::Communicators> candidates_;
  std::vector<std::string> settings_;  // Of each entrant.
};

Row measureShowingProgress(const Comparison& comparison, const SweepPoint& point, size_t done, size_t total);

// The ways in which Tutti could run the operation.
std::vector<tuttiCandidate_t> candidatesFor(const perf::Communicators& comms, const perf::Operation& operation);

// The circumstances of a run, with no samples yet.
Results startResults(const CompareOptions& options, const std::vector<perf::Library>& libraries,
                     const perf::Placement& placement, const std::vector<perf::RankInfo>& ranks);

inline const char* nameOf(const perf::Library& library) { return library.isTutti() ? kTutti : kNccl; }

}  // namespace tutti::cli
