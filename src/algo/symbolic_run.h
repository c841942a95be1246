// The verifier's executor: it runs all ranks' schedules on sums of named chunks.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "algo/collective.h"
#include "algo/schedule.h"

namespace tutti {

struct VerifyError : std::runtime_error {
  template <class... Args>
  explicit VerifyError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

inline std::string nameStep(int rank, int lane, size_t step) {
  return fmt::format("Rank {} lane {} step {}", rank, lane, step);
}

// Contributions as (rank, chunk of its input), sorted. One that was added twice is there twice.
using Sum = std::vector<std::pair<int, int>>;

struct SymbolicValue {
  Sum sum;
  bool completed = false;
};

// Each rank's output, chunk by chunk.
using SymbolicResult = std::vector<std::vector<SymbolicValue>>;

// Hears of each step as it runs, with the value that it writes.
using StepObserver = std::function<void(int rank, int lane, int step, const SymbolicValue& value)>;

// The schedules must be well formed. Throws a VerifyError on a deadlock, a race or a misuse of a value.
SymbolicResult runSymbolically(Collective collective, int root, const std::vector<Schedule>& schedules,
                               int fifoCapacity, bool inPlace, const StepObserver& observer = {});

}  // namespace tutti
