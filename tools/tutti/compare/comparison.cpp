#include "tutti/compare/comparison.h"

#include "common/provenance.h"
#include "common/wording.h"
#include "perf/benchmark.h"
#include "perf/progress.h"

namespace tutti::cli {
namespace {

using namespace perf;

// One candidate's benchmark of the current operation, and the sample that collects its times.
struct Runner {
  std::unique_ptr<Benchmark> benchmark;
  Sample sample;
};

Runner makeRunner(const Communicators& comms, const SweepPoint& point, const Options& loop,
                  Benchmark::Workload workload) {
  const Operation& operation = point.operation;
  const Library& library = comms.library();
  const bool copies = workload == Benchmark::Workload::copies;
  Runner runner{std::make_unique<Benchmark>(comms, operation, Place::outOfPlace, loop, workload),
                {.what = point.asCase(), .library = copies ? kCopies : nameOf(library), .bytes = operation.bytes()}};
  runner.sample.blocks = runner.benchmark->threadBlocks();
  if (!library.isTutti() || copies) return runner;
  for (const tuttiCandidate_t& candidate : candidatesFor(comms, operation)) {
    if (candidate.chosen == 0) continue;
    runner.sample.algorithm = candidate.algorithm;
    runner.sample.protocol = candidate.protocol;
    runner.sample.channels = candidate.channels;
    runner.sample.modelledMicros = candidate.microseconds;
  }
  return runner;
}

// The microseconds of the slowest runner's loop, when a graph is replayed once.
double slowestReplay(const std::vector<Runner>& runners) {
  double slowest = 0;
  for (const Runner& runner : runners) {
    runner.benchmark->setReplays(1);
    slowest = std::max(slowest, runner.benchmark->time() * static_cast<double>(runner.benchmark->operationsInLoop()));
  }
  return slowest;
}

void addSweeps(const CompareOptions& options, const Operation& series, bool graph, std::vector<Sweep>& sweeps) {
  Sweep sweep;
  for (std::optional bytes = options.sweep.minBytes; bytes; bytes = options.sweep.sizeAfter(*bytes)) {
    // A call with no elements moves nothing, and its ratio would only distort the mean.
    if (series.sized(*bytes).count > 0) sweep.push_back({series.sized(*bytes), graph});
  }
  if (sweep.empty()) fail(Exit::badSizes, "no size of the sweep holds an element for each rank. Raise -e.");
  sweeps.push_back(sweep);
  if (!options.unalignedBytes) return;

  Operation odd = series.sized(*options.unalignedBytes);
  if (odd.count < 2) fail(Exit::badSizes, "--unaligned needs a size that holds two elements for each rank.");
  sweeps.push_back({{odd, graph, "pointer"}});
  if (odd.blockBytes() % 16 == 0) --odd.count;
  sweeps.push_back({{odd, graph, "count"}});
}

}  // namespace

std::vector<Sweep> planSweeps(const CompareOptions& options) {
  std::vector<Sweep> sweeps;
  Options each = options.sweep;
  for (const perf::Collective* collective : options.collectives) {
    each.collective = collective;
    for (const Operation& series : each.series()) {
      if (each.graphReplays > 0) addSweeps(options, series, true, sweeps);
      if (each.graphReplays == 0 || options.alsoDirect) addSweeps(options, series, false, sweeps);
    }
  }
  return sweeps;
}

size_t pointsIn(const std::vector<Sweep>& sweeps) {
  size_t total = 0;
  for (const Sweep& sweep : sweeps) total += sweep.size();
  return total;
}

Case SweepPoint::asCase() const {
  return {.collective = std::string(operation.collective->name),
          .type = std::string(operation.type->name),
          .op = std::string(operation.op->name),
          .root = operation.root,
          .ranks = operation.ranks,
          .graph = graph,
          .unaligned = unaligned};
}

Comparison::Comparison(const Worker& worker, const std::vector<Library>& libraries, const CompareOptions& options)
    : options_(options), settings_(libraries.size()) {
  for (const Library& library : libraries) candidates_.emplace_back(worker, library);
}

void Comparison::addCandidate(const Library& library, const Variables& variables) {
  const Worker& worker = first().worker();
  Team& team = worker.team();
  // One thread of each process changes the environment, between barriers that keep the others from reading it.
  const auto change = [&](const Variables& wanted) {
    team.barrier();
    Variables before = team.index() % options_.sweep.shape.threads == 0 ? setVariables(wanted) : Variables();
    team.barrier();
    return before;
  };
  const Variables before = change(variables);
  candidates_.emplace_back(worker, library);
  settings_.push_back(textOf(variables));
  change(before);
}

// Returns how many repetitions of `microseconds` each fit in the budget, from 1 to `most`. All workers have the same
// measured time, so they all get the same number.
int Comparison::fitInBudget(double microseconds, int most) const {
  return static_cast<int>(std::clamp(options_.budgetMilliseconds.value_or(0) * 1e3 / microseconds, 1.0, 1.0 * most));
}

// Chooses the options of the timed loop. The slowest candidate sets its length for all, because a longer loop touches
// more of the buffers, and so has a different hit rate in the cache.
Options Comparison::loopFor(const SweepPoint& point) const {
  Options loop = options_.sweep;
  if (!point.graph) loop.graphReplays = 0;
  if (point.unaligned == "pointer") loop.unalignedElements = 1;
  if (!options_.budgetMilliseconds) return loop;

  Options probe = loop;
  probe.iterations = probe.warmUps = 1;
  probe.graphReplays = 0;
  double slowest = 0;
  for (const Communicators& comms : candidates_) {
    Benchmark benchmark(comms, point.operation, Place::outOfPlace, probe, Benchmark::Workload::collective);
    slowest = std::max(slowest, benchmark.time() * loop.aggregated);
  }
  // A single operation includes the launch latency, so this overestimates the time of a small one. measure() fits the
  // number of graph replays separately, from the time of a replay.
  loop.iterations = fitInBudget(slowest, loop.iterations);
  return loop;
}

Row Comparison::measure(const SweepPoint& point) const {
  Options loop = loopFor(point);
  std::vector<Runner> runners;
  for (const Communicators& comms : candidates_) {
    runners.push_back(makeRunner(comms, point, loop, Benchmark::Workload::collective));
    runners.back().sample.settings = settings_[runners.size() - 1];
  }
  if (point.graph && options_.budgetMilliseconds) {
    const int replays = fitInBudget(slowestReplay(runners), loop.graphReplays);
    for (const Runner& runner : runners) runner.benchmark->setReplays(replays);
  }
  if (options_.copies) {
    // In a graph, CUDA may hand a copy to a slower engine, which would flatter the libraries.
    loop.graphReplays = loop.checks = 0;
    runners.push_back(makeRunner(candidates_.front(), point, loop, Benchmark::Workload::copies));
  }

  for (int repeat = 0; repeat < options_.repeats; ++repeat) {
    // Two candidates alternate in going first, so that neither always inherits the other's caches and clock speed. More
    // candidates keep one order: reversing it would favour the first and the last, which would run twice in a row.
    const bool isBackward = repeat % 2 == 1 && candidates_.size() <= 2;
    for (size_t turn = 0; turn < runners.size(); ++turn) {
      Runner& runner = runners[isBackward ? runners.size() - 1 - turn : turn];
      runner.sample.times.push_back(runner.benchmark->time());
    }
  }
  Row row;
  for (auto& [benchmark, sample] : runners) {
    sample.wrong = benchmark->check();
    sample.operations = benchmark->operationsInLoop();
    sample.busBandwidth = benchmark->busBandwidth(sample.time());
    row.push_back(std::move(sample));
  }
  return row;
}

Row measureShowingProgress(const Comparison& comparison, const SweepPoint& point, size_t done, size_t total) {
  std::optional<ProgressLine> progress;
  if (comparison.first().worker().team().isLeader())
    progress.emplace(done, total, sizeText(point.operation.bytes()) + " of " + point.asCase().title());
  return comparison.measure(point);
}

std::vector<tuttiCandidate_t> candidatesFor(const Communicators& comms, const Operation& operation) {
  std::vector<tuttiCandidate_t> candidates;
  // The first call only counts the candidates, and the second fills them in.
  for (int number = 0, call = 0; call < 2; ++call, candidates.resize(number)) {
    comms.library().call(comms.library().commGetCandidates, comms[0], operation.collective->function, operation.count,
                         operation.type->id, candidates.data(), &number);
  }
  return candidates;
}

Results startResults(const CompareOptions& options, const std::vector<Library>& libraries, const Placement& placement,
                     const std::vector<RankInfo>& ranks) {
  Results results{timeNow(), options.arguments, recordedEnvironment(), placement.describe()};
  for (const RankInfo& rank : ranks) {
    results.devices.push_back(
        fmt::format("{} [{}] on {}", rank.device.name.data(), rank.device.busId.data(), rank.host.data()));
  }
  for (const Library& library : libraries)
    results.libraries.push_back({nameOf(library), library.title(), library.path()});
  return results;
}

}  // namespace tutti::cli
