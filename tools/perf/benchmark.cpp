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

// Rank by rank within each replay, so that a full launch queue never holds back the rank that the others wait for.
void replay(const std::vector<std::unique_ptr<Graph>>& graphs, int times) {
  for (int i = 0; i < times; ++i) {
    for (const auto& graph : graphs) graph->launch();
  }
}

// Data that an earlier trial left in the library's own buffers must not look right in this one. Workers construct
// the same trials in the same order, so they count alike.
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
  // A library connects ranks on first use, which is best kept out of a capture.
  run([&] { issueLoop(std::max(options_.warmUps, usesGraph ? 1 : 0), options_.aggregated); });
  if (usesGraph) {
    timedLoop_ = capture(options_.iterations, options_.aggregated);
    run([&] { replay(timedLoop_, 1); });
  }
}

int64_t Benchmark::operationsInLoop() const {
  return int64_t{options_.iterations} * options_.aggregated * std::max(options_.graphReplays, 1);
}

double Benchmark::time() {
  const double microseconds = timedLoop_.empty() ? run([&] { issueLoop(options_.iterations, options_.aggregated); })
                                                 : run([&] { replay(timedLoop_, options_.graphReplays); });
  const auto operations = static_cast<double>(operationsInLoop());
  return combine(worker_.team().allGather(microseconds / operations), options_.average);
}

std::optional<uint64_t> Benchmark::check() {
  if (options_.checks == 0 || (place_ == Place::inPlace && !operation_.collective->worksInPlace)) return std::nullopt;
  // Operations of one group that shared a slot would overwrite each other.
  const auto operations = static_cast<int>(std::min<size_t>(options_.aggregated, layout_.slots()));

  Graphs graphs;
  uint64_t wrong = 0;
  for (int round = 0; round < options_.checks; ++round) {
    wrong += checkOnce(operations, [&] { issueLoop(1, operations); });
    if (options_.graphReplays == 0) continue;
    if (graphs.empty()) {
      // The replay that is checked is never the first, which would work even if state were frozen into the graph.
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
  // On a little-endian machine, a narrower scalar starts at the same address.
  uint64_t scalar = Pattern::scalarBits(operation_.type->format, worker_.ranks()[i].number);
  ncclRedOp_t op{};
  library.call(library.redOpCreatePreMulSum, &op, &scalar, operation_.type->id, ncclScalarHostImmediate, comms_[i]);
  createdOps_.add([&library, op, comm = comms_[i]] { library.call(library.redOpDestroy, op, comm); });
  return op;
}

// Issues operations on all the worker's ranks, as one group.
void Benchmark::issue(size_t firstRepetition, int operations) const {
  if (workload_ == Workload::copies) return issueCopies(firstRepetition, operations);
  const Library& library = comms_.library();
  const bool needsGroup = operations > 1 || worker_.ranks().size() > 1;
  if (needsGroup) library.call(library.groupStart);
  for (size_t repetition = firstRepetition; repetition < firstRepetition + operations; ++repetition) {
    for (size_t i = 0; i < worker_.ranks().size(); ++i) {
      const Rank& rank = worker_.ranks()[i];
      operation_.collective->issue(library, {.send = layout_.input(rank, repetition),
                                             .recv = layout_.output(rank, repetition),
                                             .count = operation_.count,
                                             .type = operation_.type->id,
                                             .op = ops_[i],
                                             .root = operation_.root,
                                             .comm = comms_[i],
                                             .stream = rank.device->stream(),
                                             .rank = rank.number,
                                             .ranks = operation_.ranks});
    }
  }
  if (needsGroup) library.call(library.groupEnd);
}

void Benchmark::issueCopies(size_t firstRepetition, int operations) const {
  for (size_t repetition = firstRepetition; repetition < firstRepetition + operations; ++repetition) {
    for (const Rank& rank : worker_.ranks()) {
      rank.device->copy(layout_.output(rank, repetition), layout_.input(rank, repetition), operation_.bytes());
    }
  }
}

void Benchmark::issueLoop(int iterations, int operations) const {
  const Blocking blocking = options_.blocking;
  // An operation cannot be waited for inside a group.
  const int groupSize = blocking == Blocking::waitAndBarrier || blocking == Blocking::wait ? 1 : operations;
  const size_t repetitions = static_cast<size_t>(iterations) * operations;
  for (size_t repetition = 0; repetition < repetitions; repetition += groupSize) {
    issue(repetition, groupSize);
    if (blocking == Blocking::never) continue;
    comms_.wait();
    if (blocking != Blocking::wait) worker_.team().barrier();
  }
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

// The only place where collectives run. Returns the microseconds from the first call until the streams are idle.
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
      // Poison comes first, because in place the input is part of the output.
      rank.device->poison(layout_.output(rank, slot), operation_.outputBytes());
      rank.device->fill(layout_.input(rank, slot), {patterns.back(), rank.number, 0, operation_.inputCount()});
    }
  }
  run(enqueue);

  uint64_t wrong = 0;
  for (int slot = 0; slot < operations; ++slot) {
    for (const Rank& rank : worker_.ranks()) {
      const std::byte* block = layout_.output(rank, slot);
      for (const PatternRange& expected : operation_.expectedOutput(patterns[slot], rank.number)) {
        wrong += rank.device->countWrong(block, expected);
        block += operation_.blockBytes();
      }
    }
  }
  return wrong;
}

}  // namespace tutti::perf
