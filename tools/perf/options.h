// The options of a sweep, which runs one collective over a range of message sizes. A series is the part of a sweep that
// has one data type, one operator and one root.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "common/failure.h"
#include "perf/launch.h"
#include "perf/operation.h"
#include "perf/split.h"

namespace tutti::perf {

// The enumerators are in the order of the numbers that -a, -z and -R take.
enum class Average { firstWorker, mean, min, max };
enum class Blocking { never, waitAndBarrier, wait, eachIteration };
enum class Registration { none, buffers, windows };

// A worker is a thread that drives one or more ranks.
struct JobShape {
  int processes = 1;  // Forked or launched.
  int threads = 1;    // In each process.
  int ranksPerThread = 1;

  int workers() const { return processes * threads; }
  int ranks() const { return workers() * ranksPerThread; }
};

struct Options {
  static constexpr int kEveryRoot = -1;

  const Collective* collective = nullptr;
  std::vector<const DataType*> types;
  std::vector<const Operator*> ops;
  int root = 0;

  size_t minBytes = 32 << 20;
  size_t maxBytes = 32 << 20;
  size_t stepBytes = 1 << 20;
  int stepFactor = 1;  // Above 1, it replaces stepBytes.

  JobShape shape;
  Split split;
  LaunchFlags launchFlags;
  Launch launch;
  bool shareGpus = false;
  int pretendedNodes = 1;
  std::string library;

  int iterations = 20;
  int warmUps = 1;
  int aggregated = 1;       // Operations in an iteration.
  bool mixesSizes = false;  // See Operation::inMixedGroup().
  size_t leastBufferBytes = 0;
  int graphReplays = 0;
  int checks = 1;
  int timeoutSeconds = 0;
  int unalignedElements = 0;
  std::optional<int> ctaPolicy;
  bool usesNullStream = false;
  bool timesEachIteration = false;
  Average average = Average::mean;
  Blocking blocking = Blocking::never;
  Registration registration = Registration::none;

  int ranksInGroup() const { return shape.ranks() / split.groups(); }
  // How much of a buffer the repetitions of an operation are spread over.
  size_t usedBytes() const { return std::max(maxBytes, leastBufferBytes); }
  // One operation for each series. Their counts are still zero: see Operation::sized.
  std::vector<Operation> series() const;
  // The size that follows `bytes` in the sweep, or nothing after the last. The first size is minBytes.
  std::optional<size_t> sizeAfter(size_t bytes) const;
  size_t sizeCount() const;
  // The collective and the sweep as a command line, which the processes of a job compare to check that they agree.
  std::string asFlags() const;
};

// The row of `table` with this name, or a failure that lists the names. `what` tells the user what was looked up.
template <class Row>
const Row& findByName(std::span<const Row> table, std::string_view name, std::string_view what) {
  std::string names;
  for (const Row& row : table) {
    if (row.name == name) return row;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", row.name);
  }
  fail(Exit::usage, "'{}' is not {}. Choose from: {}.", name, what, names);
}

}  // namespace tutti::perf
