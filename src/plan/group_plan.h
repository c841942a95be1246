// Plans the collectives of a group together, so that they run side by side on different thread blocks, in one launch.
//
// A launch has one kernel, so the calls take their plans from one *family*: one algorithm, and for the all-pairs
// kernels one protocol too. Each call gets a range of the channels in proportion to its time. Every channel runs
// its calls in the order of the group, on all ranks alike, so the earliest unfinished call can always go on.
#pragma once

#include <span>
#include <vector>

#include "plan/planner.h"

namespace tutti {

struct GroupCall {
  PlanRequest request;
  Plan alone;  // Its plan outside a group.
  // Equal for calls that reduce the same type in the same way, and 0 for one that does not reduce.
  int arithmetic = 0;
  uint64_t config = 0;  // A digest of the constraints that its caller gave, or 0 if there are none.
};

struct GroupPlan {
  std::vector<Plan> plans;  // One for each call.
  double micros = 0;
};

// It depends only on the calls and the planner, so ranks that group alike decide alike. Calls keep the plans that they
// have alone where the model finds that faster, if no family serves them all, or if one has constraints.
GroupPlan planGroup(const Planner& planner, std::span<const GroupCall> calls);

}  // namespace tutti
