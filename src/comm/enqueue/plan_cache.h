// Asks the planner about a rank's calls and groups, and remembers the answers, since programs repeat themselves.
#pragma once

#include <array>
#include <span>
#include <unordered_map>
#include <vector>

#include "comm/registration_cache.h"
#include "exec/call.h"
#include "plan/group_plan.h"
#include "plan/tuner.h"

namespace tutti {

class PlanCache {
 public:
  struct PlannedGroup : GroupPlan {
    std::vector<uint32_t> layouts;  // See Call.
  };

  // `tuner` may be null. It is asked about every call, since it may change its mind.
  PlanCache(Planner& planner, Tuner* tuner, RegistrationCache& registrations, int rank)
      : planner_(planner), tuner_(tuner), registrations_(registrations), rank_(rank) {}

  // The plans of the collectives among `calls` that are not empty, in order. The answer lasts until the next.
  const PlannedGroup& planCollectives(std::span<const Call> calls);
  // It depends only on the size and the two ends.
  Plan planTransfer(const Call& call);

 private:
  struct KnownPlan {
    PlanRequest request;
    Plan plan;
  };

  GroupCall describe(const Call& call) const;
  void askTuner(const Call& call, PlanRequest& request, int callsInGroup) const;
  Plan planAlone(const PlanRequest& request);
  void plan(PlannedGroup& group);

  Planner& planner_;
  Tuner* tuner_;
  RegistrationCache& registrations_;
  int rank_;
  std::array<KnownPlan, 256> plans_{};  // By a hash of the request.
  std::vector<GroupCall> calls_;
  PlannedGroup single_;
  std::unordered_map<uint64_t, PlannedGroup> groups_;  // By a digest of their calls.
  size_t callsInGroups_ = 0;
};

}  // namespace tutti
