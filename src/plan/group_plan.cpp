#include "plan/group_plan.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "exec/work.h"

namespace tutti {
namespace {

// For each call, the plans that it may have.
using Choices = std::vector<std::vector<Plan>>;

// A call is cut until each of its channels has at most this much of a channel's even share of the group. Finer cuts
// balance better, but every channel pays the call's latency. With 0, each call has all the channels that it can use.
constexpr std::array kGrains = {1.0, 0.25, 0.0};

bool areOfOneFamily(const Plan& a, const Plan& b) {
  return a.algorithm == b.algorithm && a.lowering == b.lowering &&
         (a.lowering != Lowering::allPairs || a.protocol == b.protocol);
}

// How long the call holds each of its channels, if it has up to `channels`.
double microsOn(const Plan& plan, int channels) {
  const Estimate& estimate = plan.estimate;
  return estimate.ownLatencyMicros + estimate.oneChannelMicros / std::min(channels, estimate.channels);
}

// The plan that ends soonest if the call has `channels` of the `all`, and as great a share of the memory and the wires.
Plan fastestOn(const std::vector<Plan>& plans, int channels, int all) {
  Plan plan = std::ranges::min(plans, {}, [&](const Plan& each) {
    const Estimate& estimate = each.estimate;
    const double ifShared = estimate.ownLatencyMicros + estimate.sharedMicros * all / channels;
    return std::max(microsOn(each, channels), ifShared);
  });
  plan.estimate.channels = std::min(plan.estimate.channels, channels);
  plan.mayBeBundled =
      plan.lowering == Lowering::allPairs && plan.protocol == Protocol::ll && plan.algorithm->file == nullptr;
  return plan;
}

// Longest first, each call goes to the range of channels that has least to do. Returns the modelled time.
double place(std::vector<Plan>& plans, int channels) {
  std::vector<Plan*> order;
  order.reserve(plans.size());
  for (Plan& plan : plans) order.push_back(&plan);
  std::ranges::stable_sort(order, std::greater(),
                           [&](const Plan* plan) { return microsOn(*plan, channels) * plan->estimate.channels; });
  std::array<double, kMaxChannels> loads{};
  double shared = 0;
  for (Plan* plan : order) {
    const int width = plan->estimate.channels;
    const auto loadFrom = [&](int first) { return *std::max_element(&loads[first], loads.data() + first + width); };
    for (int first = width; first + width <= channels; first += width) {
      if (loadFrom(first) < loadFrom(plan->firstChannel)) plan->firstChannel = first;
    }
    for (double& load : std::span(loads).subspan(plan->firstChannel, width)) load += microsOn(*plan, width);
    shared += plan->estimate.sharedMicros;
  }
  const Estimate& first = order[0]->estimate;
  return std::max(first.latencyMicros - first.ownLatencyMicros + std::ranges::max(loads), first.latencyMicros + shared);
}

GroupPlan planFamily(const Choices& choices, int channels) {
  std::vector<double> micros;  // Of each call on one channel.
  micros.reserve(choices.size());
  for (const std::vector<Plan>& plans : choices) micros.push_back(microsOn(fastestOn(plans, 1, channels), 1));
  const double evenShare = std::accumulate(micros.begin(), micros.end(), 0.0) / channels;
  GroupPlan best;
  for (const double grain : kGrains) {
    GroupPlan candidate;
    for (size_t call = 0; call < choices.size(); ++call) {
      // By halves, so that the ranges fit together. The margin keeps an even division from being upset by rounding.
      int width = channels;
      for (int half = width / 2; half > 0 && micros[call] <= grain * evenShare * 1.01 * half; half /= 2) width = half;
      candidate.plans.push_back(fastestOn(choices[call], width, channels));
    }
    candidate.micros = place(candidate.plans, channels);
    if (best.plans.empty() || candidate.micros < best.micros) best = std::move(candidate);
  }
  return best;
}

Choices narrowToFamily(Choices choices, const Plan& member) {
  for (std::vector<Plan>& plans : choices)
    std::erase_if(plans, [&](const Plan& plan) { return !areOfOneFamily(plan, member); });
  return choices;
}

bool mixesArithmetic(std::span<const GroupCall> calls) {
  const int some = std::ranges::max(calls, {}, &GroupCall::arithmetic).arithmetic;
  return std::ranges::any_of(calls,
                             [&](const GroupCall& call) { return call.arithmetic != 0 && call.arithmetic != some; });
}

GroupPlan planEachAlone(std::span<const GroupCall> calls) {
  GroupPlan group;
  for (const GroupCall& call : calls) {
    group.plans.push_back(call.alone);
    group.micros += call.alone.micros();
  }
  return group;
}

// None of the calls is made of transfers.
GroupPlan planTogether(const Planner& planner, std::span<const GroupCall> calls) {
  GroupPlan best = planEachAlone(calls);
  const auto isFree = [](const GroupCall& call) { return call.request.constraints.isEmpty(); };
  if (calls.size() == 1 || !std::ranges::all_of(calls, isFree)) return best;
  Choices all;
  for (const GroupCall& call : calls) all.push_back(planner.allowedPlans(call.request));
  const bool isMixed = mixesArithmetic(calls);
  for (auto member = all[0].cbegin(); member != all[0].cend(); ++member) {
    const bool isNew =
        std::none_of(all[0].cbegin(), member, [&](const Plan& each) { return areOfOneFamily(each, *member); });
    // An all-pairs Simple kernel has one kind of arithmetic.
    const bool hasNoKernel =
        member->lowering == Lowering::transfers ||
        (isMixed && member->lowering == Lowering::allPairs && member->protocol == Protocol::simple);
    if (!isNew || hasNoKernel) continue;
    const Choices choices = narrowToFamily(all, *member);
    if (std::ranges::any_of(choices, &std::vector<Plan>::empty)) continue;
    GroupPlan candidate = planFamily(choices, planner.routing().channels());
    if (candidate.micros < best.micros) best = std::move(candidate);
  }
  return best;
}

}  // namespace

// The host runs one call at a time. And a collective that is made of transfers has its own way to divide the blocks, so
// the calls before it and those after it are planned apart.
GroupPlan planGroup(const Planner& planner, std::span<const GroupCall> calls) {
  if (!planner.topology().isOnGpus()) return planEachAlone(calls);
  GroupPlan group;
  while (!calls.empty()) {
    const auto end =
        std::ranges::find(calls, Lowering::transfers, [](const GroupCall& call) { return call.alone.lowering; });
    const size_t count = std::max<size_t>(end - calls.begin(), 1);
    const GroupPlan part = planTogether(planner, calls.first(count));
    group.plans.insert(group.plans.end(), part.plans.begin(), part.plans.end());
    group.micros += part.micros;
    calls = calls.subspan(count);
  }
  return group;
}

}  // namespace tutti
