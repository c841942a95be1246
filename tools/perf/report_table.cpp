// Prints nccl-tests' table on standard output, with the same columns, so that scripts written for it can read ours.
#include <fmt/chrono.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "perf/report.h"
#include "perf/table_text.h"

namespace tutti::perf {
namespace {

// The release of nccl-tests whose output this follows. Scripts look for it in the first line.
constexpr std::string_view kTableVersion = "2.19.6";

// The least, the greatest, the 99th percentile by nearest rank, and the standard deviation as a share of the mean.
std::string spreadColumns(std::vector<double> times) {
  std::ranges::sort(times);
  const auto count = static_cast<double>(times.size());
  const double mean = std::accumulate(times.begin(), times.end(), 0.0) / count;
  double squares = 0;
  for (const double time : times) squares += (time - mean) * (time - mean);
  return fmt::format("  {}  {}  {}  {}", fitted(times.front(), 7), fitted(times.back(), 7),
                     fitted(times[(99 * times.size() + 99) / 100 - 1], 7),
                     fitted(mean > 0 ? 100 * std::sqrt(squares / count) / mean : 0, 6));
}

std::string columns(const PerfOptions& options, const Operation& operation, const Measurement& measurement) {
  const double time = measurement.microseconds;
  const std::vector<double>& each = measurement.iterationTimes;
  return fmt::format("{}  {}  {}  {:>6}{}", fitted(options.showsCpuTime ? measurement.cpuMicroseconds : time, 7),
                     fitted(operation.algorithmBandwidth(time), 6), fitted(operation.busBandwidth(time), 6),
                     wrongText(measurement.wrong),
                     each.empty() ? "" : spreadColumns({each.begin() + options.skippedIterations, each.end()}));
}

void printSweep(const Options& options) {
  const std::string step = options.stepFactor > 1 ? fmt::format("{}(factor)", options.stepFactor)
                                                  : fmt::format("{}(bytes)", options.stepBytes);
  printLine(
      "# nThread {} nGpus {} minBytes {} maxBytes {} step: {} warmup iters: {} iters: {} agg iters: {} "
      "validation: {} graph: {} unalign: {}",
      options.shape.threads, options.shape.ranksPerThread, options.minBytes, options.maxBytes, step, options.warmUps,
      options.iterations, options.aggregated, options.checks, options.graphReplays, options.unalignedElements);
}

void printTitles(const PerfOptions& options) {
  std::string titles = fmt::format("  {:>7}   algbw   busbw  #wrong", options.showsCpuTime ? "cputime" : "time");
  std::string units = "     (us)  (GB/s)  (GB/s)        ";
  if (options.sweep.timesEachIteration) {
    titles += "    i_min    i_max    i_p99   i_cv%";
    units += "     (us)     (us)     (us)     (%)";
  }
  printLine("#\n#{0:51}  {1:^{3}}  {2:^{3}}", "", "out-of-place", "in-place", titles.size() - 2);
  printLine("#       size         count      type   redop    root{0}{0}{1}", titles,
            options.showsTimestamps ? "            timestamp" : "");
  printLine("#        (B)    (elements)                          {0}{0}", units);
}

class TableReport final : public Report {
 public:
  explicit TableReport(const Setup& setup) : options_(setup.options), name_(setup.options.sweep.collective->name) {
    printLine("# nccl-tests version {} nccl-headers={} nccl-library={}", kTableVersion, NCCL_VERSION_CODE,
              setup.library.versionCode());
    printLine("# Collective test starting: {}_perf", name_);
    printSweep(setup.options.sweep);
    printLine("#\n# Tutti's perf tools, in nccl-tests' format, measuring {} at {}", setup.library.title(),
              setup.library.path());
    printRanks(setup.placement, setup.sharingSettings, setup.ranks);
  }

  void start(const std::string& customSizes) override {
    if (!customSizes.empty()) printLine("#\n# A custom schedule runs at {}", customSizes);
    printTitles(options_);
  }

  void add(const Row& row) override {
    const Operation& operation = row.operation;
    printLine("{:12}  {:12}  {:>8}  {:>6}  {:6}  {}  {}{}", operation.bytes(), operation.count, operation.type->name,
              operation.op->name, operation.root, columns(options_, operation, row.outOfPlace),
              columns(options_, operation, row.inPlace),
              options_.showsTimestamps ? fmt::format("  {:%F %T}", fmt::localtime(std::time(nullptr))) : "");
  }

  void finish(const Summary& summary) override {
    const char* speedStatus = summary.isFastEnough() ? " OK" : " FAILED";
    printLine("# Out of bounds values : {} {}", summary.wrong, summary.wrong == 0 ? "OK" : "FAILED");
    printLine("# Avg bus bandwidth    : {:g}{}", summary.averageBandwidth(), summary.minBandwidth ? speedStatus : "");
    if (options_.showsMemory) {
      printLine("# Memory of the device : {:.1f} MiB taken by init, and {:.1f} MiB more by the calls",
                summary.initBytes / (1 << 20), summary.sweepBytes / (1 << 20));
    }
    printLine("#\n# Collective test concluded: {}_perf", name_);
  }

 private:
  const PerfOptions& options_;
  std::string_view name_;
};

}  // namespace

std::unique_ptr<Report> makeTableReport(const Setup& setup) { return std::make_unique<TableReport>(setup); }

}  // namespace tutti::perf
