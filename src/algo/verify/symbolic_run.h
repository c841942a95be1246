// The verifier's executor: it runs all ranks' schedules on sums of named chunks in place of numbers.
#pragma once

#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "algo/step_order.h"

namespace tutti {

// Contributions as (rank, chunk of its input), sorted. One that was added twice is there twice.
using Sum = std::vector<std::pair<int, int>>;

struct SymbolicValue {
  Sum sum;
  bool completed = false;
  uint64_t order = 0;  // A digest of the order and grouping of the additions. Equal digests mean equal bits.
};

// Each rank's output, chunk by chunk.
using SymbolicResult = std::vector<std::vector<SymbolicValue>>;

// Is told of each step as it runs, with the value that it writes for each of its chunks.
using StepObserver = std::function<void(const ReadyStep&, std::span<const SymbolicValue>)>;

// The schedules must be well formed. Throws a VerifyError on a deadlock, a race or a misuse of a value.
SymbolicResult runSymbolically(Collective collective, int root, const RankSchedules& schedules, int fifoCapacity,
                               bool inPlace, const StepObserver& observer = {});

}  // namespace tutti
