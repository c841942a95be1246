// All that the plan of one call depends on. The ranks of the call must ask alike.
#pragma once

#include <optional>

#include "algo/collective.h"
#include "exec/call.h"
#include "plan/routing.h"

namespace tutti {

struct PlanRequest {
  Collective collective;
  size_t blockBytes = 0;  // The call's count in bytes.
  int root = 0;
  bool roundsOnce = false;       // It needs a plan that keeps all partial sums in fp32.
  bool isInWindows = false;      // Its buffers are in symmetric windows, so it can count on zero copy.
  std::optional<PeerPath> path;  // Of a Send or a Recv. Without it, the job's slowest is assumed.
  CallConstraints constraints;

  bool isTransfer() const { return collective == Collective::send || collective == Collective::recv; }
  bool operator==(const PlanRequest&) const = default;
};

}  // namespace tutti
