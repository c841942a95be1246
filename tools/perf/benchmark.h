// Times and checks one operation on one library: the loop that every tool shares.
#pragma once

#include "perf/buffer_layout.h"
#include "perf/communicators.h"

namespace tutti::perf {

// All workers call each function together. Between calls no rank is in a collective, which is what makes it safe to
// fill buffers or build graphs then: either may wait for the whole GPU.
class Benchmark {
 public:
  // Warms up, and captures the timed loop if the options ask for a graph.
  Benchmark(const Communicators& comms, const Operation& operation, Place place)
      : Benchmark(comms, operation, place, comms.worker().options(), Workload::collective) {}

  // With `copies`, each rank copies the message within its own memory, and the library does nothing.
  enum class Workload { collective, copies };
  // The loop and the alignment are those of `options`, which must ask for no more memory than the worker's.
  Benchmark(const Communicators& comms, const Operation& operation, Place place, Options options, Workload workload);

  // How often time() replays the graph, if there is one.
  void setReplays(int replays) { options_.graphReplays = timedLoop_.empty() ? 0 : replays; }
  int64_t operationsInLoop() const;

  // Runs the timed loop, and returns the microseconds that one operation took.
  double time();

  // Runs the operation on known inputs, directly and from a graph if the options ask for one. Returns the number of
  // wrong elements over all ranks, or nothing if there is no right answer or checking is off.
  std::optional<uint64_t> check();

 private:
  using Graphs = std::vector<std::unique_ptr<Graph>>;

  ncclRedOp_t makeOperator(size_t i);
  void issue(size_t firstRepetition, int operations) const;
  void issueCopies(size_t firstRepetition, int operations) const;
  void issueLoop(int iterations, int operations) const;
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
};

}  // namespace tutti::perf
