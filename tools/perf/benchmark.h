// Times and checks one operation on one library. Every tool measures through this loop.
#pragma once

#include "perf/buffer_layout.h"
#include "perf/communicators.h"

namespace tutti::perf {

// Every function is collective over the workers. Between calls, no rank is inside a collective of the library. That
// makes it safe to fill buffers and to build graphs then, although either may synchronise the whole GPU.
class Benchmark {
 public:
  // Warms up, and captures the timed loop if the options ask for a graph.
  Benchmark(const Communicators& comms, const Operation& operation, Place place)
      : Benchmark(comms, operation, place, comms.worker().options(), Workload::collective) {}

  // What is timed. With `copies`, each rank copies the message within its own memory, and the library is not called.
  enum class Workload { collective, copies };
  // Takes the loop and the alignment from `options`, which must need no larger buffers than the worker has allocated.
  Benchmark(const Communicators& comms, const Operation& operation, Place place, Options options, Workload workload);

  // Sets how often time() replays the graph, if there is one.
  void setReplays(int replays) { options_.graphReplays = timedLoop_.empty() ? 0 : replays; }
  int64_t operationsInLoop() const;
  // Those of the largest kernel in the first rank's graph, or 0 without one.
  int threadBlocks() const { return timedLoop_.empty() || !timedLoop_[0] ? 0 : timedLoop_[0]->threadBlocks(); }
  // In GB/s, if an operation takes this long on average.
  double busBandwidth(double microseconds) const;

  // Runs the timed loop, and returns the microseconds that one operation took.
  double time();
  // These speak of the last time(), in microseconds an operation: how long the calls took to return, and if the options
  // ask for it, how long each iteration took on this worker's slowest rank.
  double cpuTime() const { return cpuMicroseconds_; }
  const std::vector<double>& iterationTimes() const { return iterationTimes_; }

  // Runs the operation on known inputs, directly and from a graph if the options ask for one. Returns the number of
  // wrong elements over all ranks, or nothing if there is no right answer or checking is off.
  std::optional<uint64_t> check();

 private:
  using Graphs = std::vector<std::unique_ptr<Graph>>;

  Operation callOfGroup(size_t number) const;
  ncclRedOp_t makeOperator(size_t i);
  void issue(size_t firstRepetition, int operations) const;
  void issueStage(size_t firstRepetition, int operations, int stage) const;
  void issueCopies(size_t firstRepetition, int operations) const;
  void issueLoop(int iterations, int operations, bool marksIterations = false) const;
  void collectIterationTimes();
  Graphs capture(int iterations, int operations) const;
  double run(const std::function<void()>& enqueue) const;
  uint64_t checkOnce(int operations, const std::function<void()>& enqueue);

  const Communicators& comms_;
  const Worker& worker_;
  Options options_;
  Workload workload_;
  Operation operation_;
  Place place_;
  BufferLayout layout_;
  uint64_t seed_;
  std::vector<ncclRedOp_t> ops_;
  Cleanup createdOps_;
  Graphs timedLoop_;
  double cpuMicroseconds_ = 0;
  std::vector<double> iterationTimes_;
};

}  // namespace tutti::perf
