// Prints nccl-tests' table on standard output, with the same columns, so that scripts written for it can read ours.
#include "perf/report.h"
#include "perf/table_text.h"

namespace tutti::perf {
namespace {

// The release of nccl-tests whose output this follows. Scripts look for it in the first line.
constexpr std::string_view kTableVersion = "2.19.6";

std::string columns(const Operation& operation, const Measurement& measurement) {
  const double time = measurement.microseconds;
  return fmt::format("{}  {}  {}  {:>6}", fitted(time, 7), fitted(operation.algorithmBandwidth(time), 6),
                     fitted(operation.busBandwidth(time), 6), wrongText(measurement.wrong));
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

void printTitles() {
  printLine("#\n#{:51}  {:^31}  {:^31}", "", "out-of-place", "in-place");
  printLine("#       size         count      type   redop    root{0}{0}", "     time   algbw   busbw  #wrong");
  printLine("#        (B)    (elements)                          {0}{0}", "     (us)  (GB/s)  (GB/s)        ");
}

class TableReport final : public Report {
 public:
  explicit TableReport(const Setup& setup) : name_(setup.options.sweep.collective->name) {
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
    printTitles();
  }

  void add(const Row& row) override {
    const Operation& operation = row.operation;
    printLine("{:12}  {:12}  {:>8}  {:>6}  {:6}  {}  {}", operation.bytes(), operation.count, operation.type->name,
              operation.op->name, operation.root, columns(operation, row.outOfPlace), columns(operation, row.inPlace));
  }

  void finish(const Summary& summary) override {
    const char* speedStatus = summary.isFastEnough() ? " OK" : " FAILED";
    printLine("# Out of bounds values : {} {}", summary.wrong, summary.wrong == 0 ? "OK" : "FAILED");
    printLine("# Avg bus bandwidth    : {:g}{}", summary.averageBandwidth(), summary.minBandwidth ? speedStatus : "");
    printLine("#\n# Collective test concluded: {}_perf", name_);
  }

 private:
  std::string_view name_;
};

}  // namespace

std::unique_ptr<Report> makeTableReport(const Setup& setup) { return std::make_unique<TableReport>(setup); }

}  // namespace tutti::perf
