// Measures one operation on several candidates, which take turns and run equal loops. A candidate is a library with its
// communicators: Tutti and NCCL in `tutti compare`, or Tutti under each forced algorithm in `tutti tune`.
#pragma once

#include <list>

#include "perf/communicators.h"
#include "tutti/compare/options.h"

namespace tutti::cli {

// One row of a table: a sample of each candidate, with Tutti's first, and then a sample of the plain copies if
// requested.
using Row = std::vector<Sample>;

// One operation of a sweep, and how to run it. `unaligned` is as in Case.
struct SweepPoint {
  perf::Operation operation;
  bool graph = false;
  std::string unaligned;

  Case asCase() const;
};

// The points of one case, in order of size. They make one table.
using Sweep = std::vector<SweepPoint>;

std::vector<Sweep> planSweeps(const CompareOptions& options);
size_t pointsIn(const std::vector<Sweep>& sweeps);

// Every function is collective: all workers make the same calls in the same order.
class Comparison {
 public:
  // Makes a candidate of each library. The libraries must outlive this object.
  Comparison(const perf::Worker& worker, const std::vector<perf::Library>& libraries, const CompareOptions& options);

  // Adds a candidate whose communicators are created under these variables. This works only for Tutti, which reads its
  // variables anew for each communicator.
  void addCandidate(const perf::Library& library, const Variables& variables);
  const perf::Communicators& first() const { return candidates_.front(); }

  Row measure(const SweepPoint& point) const;

 private:
  perf::Options loopFor(const SweepPoint& point) const;
  int fitInBudget(double microseconds, int most) const;

  const CompareOptions& options_;
  std::list<perf::Communicators> candidates_;
  std::vector<std::string> settings_;  // The variables of each candidate, as text.
};

Row measureShowingProgress(const Comparison& comparison, const SweepPoint& point, size_t done, size_t total);

// The algorithms and protocols with which Tutti could run the operation.
std::vector<tuttiCandidate_t> candidatesFor(const perf::Communicators& comms, const perf::Operation& operation);

// Returns results that have the metadata of this run, and no samples yet.
Results startResults(const CompareOptions& options, const std::vector<perf::Library>& libraries,
                     const perf::Placement& placement, const std::vector<perf::RankInfo>& ranks);

inline const char* nameOf(const perf::Library& library) { return library.isTutti() ? kTutti : kNccl; }

}  // namespace tutti::cli
