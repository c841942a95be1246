#include "tutti/compare/simulate.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/settings/findings.h"
#include "base/text.h"
#include "common/provenance.h"
#include "exec/work.h"
#include "perf/table_text.h"
#include "tutti/compare/case_table.h"
#include "tutti/compare/modelled_samples.h"

namespace tutti::cli {
namespace {

// In the Trace Event format, with an arrow from each message's sender to its receiver.
class SimulatedTrace {
 public:
  void operator()(const PlayedSlice& slice) {
    const SimulatedProgram::Lane& lane = slice.lane;
    const int thread = (lane.queue * kMaxChannels + lane.channel) * kMaxLanes + lane.number;
    const auto add = [&](const char* phase, const std::string& name) -> nlohmann::json& {
      return events_.emplace_back(nlohmann::json{
          {"ph", phase}, {"name", name}, {"pid", lane.rank + 1}, {"tid", thread + 1}, {"ts", slice.begin}});
    };
    if (ranks_.insert(lane.rank).second)
      add("M", "process_name")["args"]["name"] = fmt::format("rank {} (modelled)", lane.rank);
    if (tracks_.emplace(lane.rank, thread).second) {
      add("M", "thread_name")["args"]["name"] =
          fmt::format("{}channel {:02} lane {}", lane.queue > 0 ? fmt::format("queue {} ", lane.queue) : "",
                      lane.channel, lane.number);
    }
    add("X", fmt::format("step {}", slice.step))["dur"] = slice.end - slice.begin;
    const double middle = (slice.begin + slice.end) / 2;
    for (const int64_t id : slice.sent) add("s", "message").update({{"cat", "message"}, {"id", id}, {"ts", middle}});
    for (const int64_t id : slice.received)
      add("f", "message").update({{"cat", "message"}, {"id", id}, {"ts", middle}, {"bp", "e"}});
  }

  std::string text() const { return events_.dump() + "\n"; }

 private:
  nlohmann::json events_ = nlohmann::json::array();
  std::set<int> ranks_;
  std::set<std::pair<int, int>> tracks_;
};

std::string describeCluster(const ModelledJob& job, const Fabric& fabric) {
  std::string text =
      fmt::format("{} on {} like {}", counted(job.ranks(), "rank"), counted(job.nodes(), "node"), job.source);
  if (job.nodes() == 1) return text;
  if (fabric.kind == Fabric::Kind::oneSwitch) return text + ", on one switch";
  return fmt::format("{}, on {}, oversubscribed {:g} to 1", text,
                     fabric.kind == Fabric::Kind::rails
                         ? "rails"
                         : fmt::format("a fat tree with {} on a leaf", counted(fabric.nodesOnLeaf, "node")),
                     fabric.oversubscription);
}

void printChoice(const Sample& sample, const Prediction& fastest) {
  std::string loads;
  for (const auto& [kind, load] : sample.loads) loads += fmt::format("  {} {:.0f}%", kind, 100 * load);
  const bool isBeaten = fastest.timing.micros < sample.time();
  perf::printLine("{:>12}  {:>11.2f}  {:>8.2f}  {:<17}  {:<8}  {:<17}  {:<10}{}", sample.bytes, sample.time(),
                  sample.busBandwidth, sample.algorithm, sample.protocol,
                  isBeaten ? fastest.algorithm : sample.algorithm, sample.bottleneck, loads);
}

// Adds a curve of the library's choice, and unless variables are varied, one for each algorithm.
void simulateSweep(const SimulateOptions& options, const std::string& settings, Results& results) {
  const perf::Options& sweep = options.sweep;
  const bool isNccl = options.simulation.isNccl;
  const std::unique_ptr<Simulator> simulator = makeSimulator(options.simulation, *sweep.collective);
  results.placement = describeCluster(simulator->job(), options.simulation.fabric);
  perf::printLine("# {} on {}. All times are modelled, as {}'s.{}", sweep.collective->name,
                  printable(results.placement), isNccl ? kNccl : kTutti,
                  settings.empty() ? "" : " " + printable(settings));
  for (const Finding& finding : examine(Settings::fromEnvironment())) {
    if (finding.level == Finding::Level::warning && !isNccl) perf::printLine("# Note: {}", printable(finding.text));
  }
  perf::printLine(
      "#   size (B)    time (us)  bus GB/s  chosen             protocol  winner             bottleneck  load of the "
      "busiest");
  const perf::Operator* const op = sweep.collective->reduces() ? &perf::operators()[0] : &perf::kNoOperator;
  const perf::Operation whole{sweep.collective, sweep.types[0], op, sweep.collective->hasRoot() ? 0 : -1,
                              simulator->job().ranks()};
  size_t lastBlockBytes = 0;
  for (std::optional bytes = sweep.minBytes; bytes; bytes = sweep.sizeAfter(*bytes)) {
    perf::Operation operation = whole.sized(*bytes);
    // The perf programs have no block of under 16 bytes, but a large job's real calls do.
    if (operation.count == 0) operation.count = *bytes / whole.ranks / whole.type->format.bytes;
    if (operation.blockBytes() == lastBlockBytes) continue;
    lastBlockBytes = operation.blockBytes();
    const Predictions found = simulator->predict(lastBlockBytes);
    results.samples.push_back(sampleOf(found.chosen, operation, isNccl, settings));
    printChoice(results.samples.back(),
                std::ranges::min(found.byAlgorithm, {}, [](const Prediction& each) { return each.timing.micros; }));
    for (const Prediction& each : found.byAlgorithm) {
      if (settings.empty()) results.samples.push_back(sampleOf(each, operation, isNccl, "NCCL_ALGO=" + each.algorithm));
    }
  }
  if (lastBlockBytes == 0) {
    fail(Exit::badSizes, "no size is large enough for {} ranks. The least is {} bytes.", whole.ranks,
         whole.type->format.bytes * (whole.collective->hasABlockForEachRank() ? whole.ranks : 1));
  }
  for (const auto& [algorithm, reason] : simulator->omissions())
    perf::printLine("# {} is left out: {}.", algorithm, printable(std::string(asClause(reason))));
  perf::printLine("#");
  if (options.trace.empty()) return;
  SimulatedTrace trace;
  simulator->observe(lastBlockBytes, std::ref(trace));
  replaceFile(options.trace, trace.text());
}

}  // namespace

Exit simulate(const SimulateOptions& options) {
  options.files.requireWritable({options.trace});
  Results results{timeNow(), options.arguments, recordedEnvironment()};
  for (const Variables& variables : options.variations) {
    const Variables before = setVariables(variables);
    simulateSweep(options, textOf(variables), results);
    setVariables(before);
  }
  const std::string& library = results.samples[0].library;
  results.libraries = {{library, library}};
  results.finished = true;
  const std::vector<SavedRun> runs = {{"", results}};
  printTables(tablesOf(runs));
  options.files.save(results);
  return Exit::success;
}

}  // namespace tutti::cli
