// What the verifier finds.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>

#include "algo/step_order.h"

namespace tutti {

// A sentence on why a schedule is wrong or cannot run.
struct VerifyError : std::runtime_error {
  template <class... Args>
  explicit VerifyError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

inline std::string nameOf(StepId id) { return fmt::format("Rank {} lane {} step {}", id.rank, id.lane, id.step); }
inline std::string nameFifo(const Place& fifo) {
  return fmt::format("{} {}", fifo.isPeer() ? "rank" : "lane", fifo.index);
}

}  // namespace tutti
