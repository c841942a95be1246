#include "perf/benchmark.h"

#include <chrono>
#include <numeric>

#include "perf/watchdog.h"

namespace tutti::perf {
namespace {

double combine(const std::vector<double>& times, Average average) {
  switch (average) {
    case Average::firstWorker: return times.front();
    case Average::min: return *std::min_element(times.begin(), times.end());
    case Average::max: return *std::max_element(times.begin(), times.end());
    default: return std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size());
  }
}

// Launches every rank's graph before the next replay of any. Otherwise one rank's launches could fill the launch queue,
// and block the thread before it launches the graph that they wait for.
void replay(const std::vector<std::unique_ptr<Graph>>& graphs, int times) {
  for (int i = 0; i < times; ++i) {
    for (const auto& graph : graphs) graph->launch();
  }
}

// Returns the first of a new range of seeds, so that stale data in the library's own buffers cannot pass a check. All
// workers construct the same benchmarks in the same order, so their counters agree.
uint64_t freshSeeds() {
  thread_local uint64_t benchmarks = 0;
  return ++benchmarks << 32;
}

}  // namespace

Benchmark::Benchmark(const Communicators& comms, const Operation& operation, Place place, Options options,
                     Workload workload)
    : comms_(comms),
      worker_(comms.worker()),
      options_(std::move(options)),
      workload_(workload),
      operation_(operation),
      place_(place),
      layout_(operation, place, options_),
      seed_(freshSeeds()) {
  for (size_t i = 0; i < worker_.ranks().size(); ++i) ops_.push_back(makeOperator(i));

  const bool usesGraph = options_.graphReplays > 0;
  // A library may connect ranks on first use. With a graph there is at least one warm-up, to keep that out of the
  // capture.
  run([&] { issueLoop(std::max(options_.warmUps, usesGraph ? 1 : 0), options_.aggregated); });
  if (usesGraph && options_.iterations > 0) {
    timedLoop_ = capture(options_.iterations, options_.aggregated);
    run([&] { replay(timedLoop_, 1); });
  }
}

int64_t Benchmark::operationsInLoop() const {
  return int64_t{options_.iterations} * options_.aggregated * std::max(options_.graphReplays, 1);
}

Operation Benchmark::callOfGroup(size_t number) const {
  return options_.mixesSizes ? operation_.inMixedGroup(number % options_.aggregated) : operation_;
}

double Benchmark::busBandwidth(double microseconds) const {
  double sum = 0;
  for (int number = 0; number < options_.aggregated; ++number) sum += callOfGroup(number).busBandwidth(microseconds);
  return sum / options_.aggregated;
}

double Benchmark::time() {
  if (options_.iterations == 0) return 0;
  std::chrono::duration<double, std::micro> inCalls{};
  const double microseconds = run([&] {
    const auto start = std::chrono::steady_clock::now();
    timedLoop_.empty() ? issueLoop(options_.iterations, options_.aggregated, options_.timesEachIteration)
                       : replay(timedLoop_, options_.graphReplays);
    inCalls = std::chrono::steady_clock::now() - start;
  });
  const auto operations = static_cast<double>(operationsInLoop());
  cpuMicroseconds_ = inCalls.count() / operations;
  if (options_.timesEachIteration) collectIterationTimes();
  return combine(worker_.team().allGather(microseconds / operations), options_.average);
}

void Benchmark::collectIterationTimes() {
  iterationTimes_.assign(options_.iterations, 0);
  for (const Rank& rank : worker_.ranks()) {
    const std::vector<double> intervals = rank.device->takeIntervals();
    for (size_t index = 0; index < intervals.size(); ++index)
      iterationTimes_[index] = std::max(iterationTimes_[index], intervals[index] / options_.aggregated);
  }
}

std::optional<uint64_t> Benchmark::check() {
  if (options_.checks == 0 || (place_ == Place::inPlace && !operation_.collective->worksInPlace)) return std::nullopt;
  // Each checked operation needs a slot of the buffers to itself, or the operations of a group would overwrite each
  // other.
  const auto operations = static_cast<int>(std::min<size_t>(options_.aggregated, layout_.slots()));

  Graphs graphs;
  uint64_t wrong = 0;
  for (int round = 0; round < options_.checks; ++round) {
    wrong += checkOnce(operations, [&] { issueLoop(1, operations); });
    if (options_.graphReplays == 0) continue;
    if (graphs.empty()) {
      // The first replay is not the one that is checked, because it would be right even if the library had frozen
      // per-call state into the graph.
      graphs = capture(1, operations);
      run([&] { replay(graphs, 1); });
    }
    wrong += checkOnce(operations, [&] { replay(graphs, 1); });
  }
  const std::vector<uint64_t> ofWorkers = worker_.team().allGather(wrong);
  return std::accumulate(ofWorkers.begin(), ofWorkers.end(), uint64_t{0});
}

ncclRedOp_t Benchmark::makeOperator(size_t i) {
  if (operation_.op->reduction != Reduction::mulsum) return operation_.op->id;
  const Library& library = comms_.library();
  // The machine is little-endian, so a narrower scalar is at the same address as this uint64_t.
  uint64_t scalar = Pattern::scalarBits(operation_.type->format, worker_.ranks()[i].inGroup);
  ncclRedOp_t op{};
  library.call(library.redOpCreatePreMulSum, &op, &scalar, operation_.type->id, ncclScalarHostImmediate, comms_[i]);
  createdOps_.add([&library, op, comm = comms_[i]] { library.call(library.redOpDestroy, op, comm); });
  return op;
}

void Benchmark::issue(size_t firstRepetition, int operations) const {
  if (workload_ == Workload::copies) return issueCopies(firstRepetition, operations);
  const auto stagesOf = operation_.collective->stages;
  for (int stage = 0; stage < (stagesOf != nullptr ? stagesOf(operation_.ranks) : 1); ++stage)
    issueStage(firstRepetition, operations, stage);
}

// Issues operations on all the worker's ranks, as one group.
void Benchmark::issueStage(size_t firstRepetition, int operations, int stage) const {
  const Library& library = comms_.library();
  const bool needsGroup = operations > 1 || worker_.ranks().size() > 1;
  if (needsGroup) library.call(library.groupStart);
  for (size_t repetition = firstRepetition; repetition < firstRepetition + operations; ++repetition) {
    const size_t count = callOfGroup(repetition).count;
    for (size_t i = 0; i < worker_.ranks().size(); ++i) {
      const Rank& rank = worker_.ranks()[i];
      operation_.collective->issue(library, {.send = layout_.input(rank, repetition),
                                             .recv = layout_.output(rank, repetition),
                                             .count = count,
                                             .type = operation_.type->id,
                                             .op = ops_[i],
                                             .root = operation_.root,
                                             .comm = comms_[i],
                                             .stream = rank.device->stream(),
                                             .rank = rank.inGroup,
                                             .ranks = operation_.ranks,
                                             .stage = stage,
                                             .elementBytes = static_cast<size_t>(operation_.type->format.bytes)});
    }
  }
  if (needsGroup) library.call(library.groupEnd);
}

void Benchmark::issueCopies(size_t firstRepetition, int operations) const {
  for (size_t repetition = firstRepetition; repetition < firstRepetition + operations; ++repetition) {
    for (const Rank& rank : worker_.ranks()) {
      rank.device->copy(layout_.output(rank, repetition), layout_.input(rank, repetition),
                        callOfGroup(repetition).bytes());
    }
  }
}

void Benchmark::issueLoop(int iterations, int operations, bool marksIterations) const {
  const Blocking blocking = options_.blocking;
  // An operation inside a group cannot be waited for, so -z 1 and -z 2 issue each operation alone.
  const int groupSize = blocking == Blocking::waitAndBarrier || blocking == Blocking::wait ? 1 : operations;
  const size_t repetitions = static_cast<size_t>(iterations) * operations;
  const auto mark = [&] {
    for (const Rank& rank : worker_.ranks()) rank.device->mark();
  };
  for (size_t repetition = 0; repetition < repetitions; repetition += groupSize) {
    if (marksIterations && repetition % operations == 0) mark();
    issue(repetition, groupSize);
    if (blocking == Blocking::never) continue;
    comms_.wait();
    if (blocking != Blocking::wait) worker_.team().barrier();
  }
  if (marksIterations) mark();
}

Benchmark::Graphs Benchmark::capture(int iterations, int operations) const {
  const Watchdog watchdog(options_.timeoutSeconds, "capturing a graph");
  for (const Rank& rank : worker_.ranks()) rank.device->beginCapture();
  issueLoop(iterations, operations);
  Graphs graphs;
  for (const Rank& rank : worker_.ranks()) graphs.push_back(rank.device->endCapture());
  worker_.team().barrier();
  for (const auto& graph : graphs) graph->instantiate();
  return graphs;
}

// Runs `enqueue` between two barriers, and returns the microseconds from its start until the streams are idle. All
// collectives of a benchmark execute within this function.
double Benchmark::run(const std::function<void()>& enqueue) const {
  const Watchdog watchdog(options_.timeoutSeconds, "a loop of operations");
  worker_.team().barrier();
  const auto start = std::chrono::steady_clock::now();
  enqueue();
  comms_.wait();
  const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
  worker_.team().barrier();
  return elapsed.count();
}

// Returns the number of wrong elements on this worker's ranks.
uint64_t Benchmark::checkOnce(int operations, const std::function<void()>& enqueue) {
  std::vector<Pattern> patterns;
  for (int slot = 0; slot < operations; ++slot) {
    patterns.emplace_back(operation_.type->format, operation_.op->reduction, operation_.ranks, seed_++);
    for (const Rank& rank : worker_.ranks()) {
      // The output is poisoned before the input is filled, because in place the two overlap.
      rank.device->poison(layout_.output(rank, slot), callOfGroup(slot).outputBytes());
      rank.device->fill(layout_.input(rank, slot), {patterns.back(), rank.inGroup, 0, callOfGroup(slot).inputCount()});
    }
  }
  run(enqueue);

  uint64_t wrong = 0;
  for (int slot = 0; slot < operations; ++slot) {
    const Operation call = callOfGroup(slot);
    for (const Rank& rank : worker_.ranks()) {
      const std::byte* block = layout_.output(rank, slot);
      for (const PatternRange& expected : call.expectedOutput(patterns[slot], rank.inGroup)) {
        wrong += rank.device->countWrong(block, expected);
        block += call.blockBytes();
      }
    }
  }
  return wrong;
}

}  // namespace tutti::perf
