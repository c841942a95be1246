// The results of a *_perf program, and the two reports that it writes of them: nccl-tests' table and its JSON file.
#pragma once

#include "perf/flags.h"
#include "perf/worker.h"

namespace tutti::perf {

// What a report's header describes.
struct Setup {
  const PerfOptions& options;
  const Library& library;
  const Placement& placement;
  std::string sharingSettings;
  std::vector<RankInfo> ranks;
};

struct Measurement {
  double microseconds;
  double cpuMicroseconds;
  std::vector<double> iterationTimes;  // Empty without -I.
  std::optional<uint64_t> wrong;
};

struct Row {
  Operation operation;
  Measurement outOfPlace;
  Measurement inPlace;
};

struct Summary {
  std::optional<double> minBandwidth;
  uint64_t wrong = 0;
  uint64_t measurements = 0;
  double totalBandwidth = 0;
  // What rank 0's device had less free after init, and after the sweeps, than just before each.
  double initBytes = 0;
  double sweepBytes = 0;

  void add(const Row& row) {
    for (const Measurement& measurement : {row.outOfPlace, row.inPlace}) {
      wrong += measurement.wrong.value_or(0);
      totalBandwidth += row.operation.busBandwidth(measurement.microseconds);
      ++measurements;
    }
  }
  double averageBandwidth() const { return totalBandwidth / static_cast<double>(measurements); }
  bool isFastEnough() const { return averageBandwidth() >= 0.9 * minBandwidth.value_or(0); }
};

// A report writes most of its header in its constructor, so that a failed initialisation still leaves that behind.
class Report {
 public:
  virtual ~Report() = default;
  // Ends the header, once the communicators exist. The argument names the sizes that run a custom schedule, if any do.
  virtual void start(const std::string& /*customSizes*/) {}
  virtual void add(const Row& row) = 0;
  virtual void finish(const Summary& summary) = 0;
};

std::unique_ptr<Report> makeTableReport(const Setup& setup);
std::unique_ptr<Report> makeJsonReport(const Setup& setup);

}  // namespace tutti::perf
