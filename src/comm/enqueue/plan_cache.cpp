#include "comm/enqueue/plan_cache.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace tutti {
namespace {

// Once the groups that are remembered have this many calls, all are forgotten.
constexpr size_t kMostCallsInGroups = 1 << 15;

uint64_t digestOf(const PlanRequest& request) {
  const uint64_t flags = (request.roundsOnce ? 1 : 0) + (request.isInWindows ? 2 : 0);
  const uint64_t rest =
      static_cast<uint64_t>(request.root) << 8 | static_cast<uint64_t>(request.collective) << 2 | flags;
  const uint64_t constraints = request.constraints.isEmpty() ? 0 : request.constraints.digest();
  return scramble(scramble(request.blockBytes) + rest + constraints);
}

uint64_t digestOf(const std::vector<GroupCall>& calls) {
  uint64_t digest = 0;
  for (const GroupCall& call : calls)
    digest = scramble(digest + digestOf(call.request) + call.arithmetic + call.config);
  return digest;
}

bool isPlanned(const Call& call) { return !call.isTransfer() && !call.isEmpty(); }

// What a call is bundled with depends on the whole group.
uint32_t layoutOf(const Plan& plan, const GroupCall& usual, uint64_t groupDigest, bool hasTuner) {
  const bool isInPlace = plan.estimate.channels == usual.alone.estimate.channels && plan.firstChannel == 0;
  if (plan.isSameChoice(usual.alone) && isInPlace && !plan.mayBeBundled && usual.config == 0) return 0;
  uint64_t digest = usual.config + (plan.mayBeBundled ? groupDigest : 0);
  for (const int part :
       {plan.algorithm->linkGroup, static_cast<int>(plan.protocol), plan.estimate.channels, plan.firstChannel})
    digest = scramble(digest + part + 1);
  LayoutCause cause = hasTuner ? LayoutCause::tuner : LayoutCause::groupOrWindows;
  if (usual.config != 0) cause = LayoutCause::config;
  return static_cast<uint32_t>(digest >> 32) << 2 | static_cast<uint32_t>(cause);
}

}  // namespace

const PlanCache::PlannedGroup& PlanCache::planCollectives(std::span<const Call> calls) {
  calls_.clear();
  const auto callsInGroup = static_cast<int>(std::ranges::count_if(calls, isPlanned));
  for (const Call& call : calls) {
    if (!isPlanned(call)) continue;
    calls_.push_back(describe(call));
    if (tuner_ != nullptr) askTuner(call, calls_.back().request, callsInGroup);
  }
  // A lone call is the common case, and is kept out of the map so that new sizes allocate nothing.
  if (calls_.size() <= 1) {
    plan(single_);
    return single_;
  }
  const uint64_t digest = digestOf(calls_);
  if (const auto known = groups_.find(digest); known != groups_.end()) return known->second;
  PlannedGroup group;
  plan(group);
  if ((callsInGroups_ += calls_.size()) > kMostCallsInGroups) {
    groups_.clear();
    callsInGroups_ = calls_.size();
  }
  return groups_[digest] = std::move(group);
}

void PlanCache::plan(PlannedGroup& group) {
  group.plans.clear();
  group.layouts.clear();
  group.micros = 0;
  for (GroupCall& call : calls_) call.alone = planAlone(call.request);
  if (calls_.size() > 1) {
    static_cast<GroupPlan&>(group) = planGroup(planner_, calls_);
  } else if (!calls_.empty()) {
    group.micros = group.plans.emplace_back(calls_[0].alone).micros();
  }
  // Windows and tuners count only through the plans, so ranks may differ in those that change none.
  for (GroupCall& call : calls_) {
    const bool isConstrained = !std::exchange(call.request.constraints, {}).isEmpty();
    if (std::exchange(call.request.isInWindows, false) || isConstrained) call.alone = planAlone(call.request);
  }
  const uint64_t digest = digestOf(calls_);
  for (size_t index = 0; index < calls_.size(); ++index)
    group.layouts.push_back(layoutOf(group.plans[index], calls_[index], digest, tuner_ != nullptr));
}

GroupCall PlanCache::describe(const Call& call) const {
  const CollectiveInfo& about = info(call.collective);
  const int ranks = planner_.topology().ranks();
  // A buffer that only the root has is left out, since the other ranks could not know where it lies.
  const auto isInWindow = [&](const void* buffer, const BufferShape& shape) {
    return shape.holders != Holders::all ||
           registrations_.isInSymmetricWindow(buffer, call.blockBytes * shape.blocks(ranks));
  };
  return {.request = {.collective = call.collective,
                      .blockBytes = call.blockBytes,
                      .root = about.rooted ? call.root : 0,
                      .roundsOnce = about.reduces && call.reduction.op == Operator::sum && isEightBitFloat(call.type),
                      .isInWindows = isInWindow(call.input, about.input) && isInWindow(call.output, about.output),
                      .constraints = call.constraints},
          .arithmetic = about.reduces ? (call.type + 1) << 8 | static_cast<int>(call.reduction.op) : 0,
          .config = call.constraints.isEmpty() ? 0 : call.constraints.digest()};
}

void PlanCache::askTuner(const Call& call, PlanRequest& request, int callsInGroup) const {
  const CollectiveInfo& about = info(call.collective);
  const auto isRegistered = [&](const void* buffer, const BufferShape& shape) {
    return shape.holders != Holders::all ||
           registrations_.isRegistered(buffer, call.blockBytes * shape.blocks(planner_.topology().ranks()));
  };
  request.constraints = tuner_->advise(
      request, {callsInGroup, isRegistered(call.input, about.input) && isRegistered(call.output, about.output)});
}

// A Recv is planned as its Send is.
Plan PlanCache::planTransfer(const Call& call) {
  return planAlone({.collective = Collective::send,
                    .blockBytes = call.blockBytes,
                    .path = planner_.routing().pathBetween(rank_, call.root)});
}

Plan PlanCache::planAlone(const PlanRequest& request) {
  KnownPlan& known = plans_[(digestOf(request) + (request.path ? request.path->channels : 0)) % plans_.size()];
  if (known.request == request) return known.plan;
  const std::string complaint = planner_.takeComplaint(request.collective);
  if (!complaint.empty() && rank_ == 0) logWarning(complaint);
  known = {request, planner_.plan(request)};
  return known.plan;
}

}  // namespace tutti
