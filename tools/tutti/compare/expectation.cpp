#include "tutti/compare/expectation.h"

#include <fmt/format.h>

#include <cmath>

#include "common/wording.h"
#include "perf/options.h"
#include "tutti/compare/modelled_samples.h"
#include "tutti/compare/variables.h"

namespace tutti::cli {
namespace {

// A cause is likely if the times that it predicts are within this factor of those measured, as a geometric mean.
constexpr double kCauseTolerance = 1.3;
// Larger calls say more about the wires, so only this many of the largest are used to tell causes apart.
constexpr size_t kSizesForCauses = 4;

struct Cause {
  const char* text;
  Variables variables;
  bool isOfNetwork = true;
  int nicDivisor = 1;  // Only one in this many NICs works.
};

std::vector<Cause> possibleCauses() {
  return {{"TCP in place of RDMA", {{"NCCL_NET", "Socket"}}},
          {"half the NICs, or NICs at half their speed", {}, true, 2},
          {"a quarter of the NICs", {}, true, 4},
          {"one NIC of eight", {}, true, 8},
          {"no GPUDirect RDMA", {{"NCCL_NET_GDR_LEVEL", "LOC"}}},
          {"no NVLink or P2P", {{"NCCL_P2P_DISABLE", "1"}}, false}};
}

class MeasuredCurve {
 public:
  // The samples are of one library in one case, by size.
  MeasuredCurve(std::vector<const Sample*> samples, SimulationOptions options, int hosts)
      : samples_(std::move(samples)), what_(samples_[0]->what), options_(std::move(options)) {
    if (what_.collective.empty() || what_.ranks == 0)
      fail(Exit::usage, "--expect needs a run that names its collective and lists its ranks.");
    collective_ = &perf::findByName(perf::collectives(), what_.collective, "a collective that can be simulated");
    options_.isNccl = samples_[0]->library != kTutti;
    options_.job.ranks = what_.ranks;
    // A log's list of ranks may have been trimmed.
    const auto gpus = std::ssize(topo::modelNode(options_.job.node).node.gpus);
    const int fewest = static_cast<int>(divideUp(what_.ranks, gpus));
    if (options_.job.nodes == 0) options_.job.nodes = std::clamp(hosts, fewest, what_.ranks);
  }

  void judge(Expectation& expectation) const {
    const std::vector<Sample> predicted = predict(samples_, options_);
    std::vector<std::string> sizes;
    std::vector<const Sample*> slow;
    double least = 1;
    for (size_t index = 0; index < samples_.size(); ++index) {
      const double share = predicted[index].time() / samples_[index]->time();
      if (share >= kExpectedShare) continue;
      least = std::min(least, share);
      slow.push_back(samples_[index]);
      sizes.push_back(roundedSize(samples_[index]->bytes));
    }
    expectation.predicted.samples.insert(expectation.predicted.samples.end(), predicted.begin(), predicted.end());
    const std::string subject =
        fmt::format("{}, {} on {}", what_.title(), counted(what_.ranks, "rank"), counted(options_.job.nodes, "node"));
    if (slow.empty()) {
      expectation.verdict.push_back(
          fmt::format("{}: every size reaches {:.0f}% of the modelled speed.", subject, 100 * kExpectedShare));
      return;
    }
    expectation.verdict.push_back(fmt::format("{}: falls short at {}, down to {:.0f}% of the modelled speed.", subject,
                                              fmt::join(sizes, ", "), 100 * least));
    expectation.verdict.push_back(explain(slow));
  }

 private:
  std::vector<Sample> predict(std::span<const Sample* const> samples, const SimulationOptions& options) const {
    const std::unique_ptr<Simulator> simulator = makeSimulator(options, *collective_);
    const perf::DataType& bytewise = perf::findByName(perf::dataTypes(), "int8", "a data type");
    perf::Operation operation{collective_, &bytewise, &perf::kNoOperator, what_.root, what_.ranks, 1};
    const size_t blocks = operation.bytes();
    std::vector<Sample> predicted;
    for (const Sample* sample : samples) {
      operation.count = std::max<size_t>(sample->bytes / blocks, 1);
      Sample& added =
          predicted.emplace_back(sampleOf(simulator->predictChoice(operation.count), operation, options.isNccl, ""));
      added.what = what_;
      added.bytes = sample->bytes;
    }
    return predicted;
  }

  // How many times as long the run took as it would under the cause.
  double ratioUnder(const Cause& cause, std::span<const Sample* const> samples) const {
    SimulationOptions options = options_;
    if (cause.nicDivisor > 1)
      options.job.node.nicGigabits =
          8 * topo::modelNode(options.job.node).node.nics.at(0).bandwidth() / cause.nicDivisor;
    const Variables before = setVariables(cause.variables);
    const std::vector<Sample> predicted = predict(samples, options);
    setVariables(before);
    std::vector<double> ratios;
    for (size_t index = 0; index < samples.size(); ++index)
      ratios.push_back(samples[index]->time() / predicted[index].time());
    return geometricMean(ratios);
  }

  std::string explain(std::span<const Sample* const> slow) const {
    if (slow.back() != samples_.back())
      return "The largest size is as expected, so the wires are whole. Look at latency, congestion and the algorithm.";
    slow = slow.last(std::min(slow.size(), kSizesForCauses));
    std::multimap<double, const char*> likely;
    for (const Cause& cause : possibleCauses()) {
      if (cause.isOfNetwork ? options_.job.nodes == 1 : options_.job.nodes == what_.ranks) continue;
      const double ratio = ratioUnder(cause, slow);
      // TCP's speed depends on the CPUs, and may be any amount lower than modelled.
      const bool isSlowerThanTcp = cause.variables == Variables{{"NCCL_NET", "Socket"}} && ratio > 1;
      const double distance = isSlowerThanTcp ? std::min(ratio, kCauseTolerance) : std::max(ratio, 1 / ratio);
      if (distance <= kCauseTolerance) likely.emplace(distance, cause.text);
    }
    if (likely.empty()) return "No one cause fits. `tutti doctor` tries each node and each pair.";
    std::vector<const char*> texts;
    for (const auto& entry : likely) texts.push_back(entry.second);
    return fmt::format("Likely cause: {}.", fmt::join(texts, "; or "));
  }

  std::vector<const Sample*> samples_;
  Case what_;
  SimulationOptions options_;
  const perf::Collective* collective_;
};

}  // namespace

Expectation expectationOf(const Results& measured, const SimulationOptions& options) {
  if (measured.isModelled()) fail(Exit::usage, "--expect needs a measured run, and this one is modelled.");
  const std::vector<SavedRun> runs = {{"", measured}};
  Expectation expectation{{.placement = "on nodes like " + topo::modelNode(options.job.node).name, .finished = true}};
  for (const CaseTable& table : tablesOf(runs)) {
    for (const Column& column : table.columns) {
      std::vector<const Sample*> samples;
      for (const auto& entry : column.samples) samples.push_back(entry.second);
      if (!samples.empty() && column.library != kCopies)
        MeasuredCurve(samples, options, measured.hosts).judge(expectation);
    }
  }
  return expectation;
}

}  // namespace tutti::cli
