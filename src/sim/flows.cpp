#include "sim/flows.h"

#include <algorithm>
#include <cmath>

namespace tutti {
namespace {

// Events this close are taken together, and levels this close are equal.
constexpr double kInstant = 1e-6;
constexpr double kLevelTolerance = 1e-4;

}  // namespace

FlowNetwork::FlowNetwork(std::span<const double> capacities) {
  links_.reserve(capacities.size());
  for (const double capacity : capacities) links_.push_back({capacity});
}

void FlowNetwork::markStale(int link) {
  if (links_[link].isStale) return;
  links_[link].isStale = true;
  staleLinks_.push_back(link);
}

void FlowNetwork::start(double bytes, double rateLimit, std::span<const Use> uses, int token) {
  if (uses.empty()) return wakeAt(now_ + bytes / rateLimit, token);
  if (freeFlows_.empty()) {
    freeFlows_.push_back(static_cast<int>(flows_.size()));
    flows_.emplace_back();
  }
  const int index = freeFlows_.back();
  freeFlows_.pop_back();
  Flow& flow = flows_[index];
  flow = {bytes, now_, 0, rateLimit, kUnlimited, token, std::move(flow.uses)};
  flow.uses.assign(uses.begin(), uses.end());
  for (const Use& use : uses) {
    links_[use.link].shares.push_back({index, use.load});
    links_[use.link].carried += bytes * use.load;
    markStale(use.link);
  }
  staleFlows_.push_back(index);
}

double FlowNetwork::rateWithout(const Flow& flow, int link) const {
  double rate = flow.rateLimit;
  for (const Use& use : flow.uses) rate = use.link == link ? rate : std::min(rate, links_[use.link].level);
  return rate;
}

// Water-filling: flows that want less than an even share leave the rest to the others.
double FlowNetwork::levelOf(int link) {
  const std::vector<Share>& shares = links_[link].shares;
  const double capacity = links_[link].capacity;
  demands_.clear();
  double wanted = 0;
  for (const Share& share : shares) wanted += share.load * demands_.emplace_back(rateWithout(flows_[share.flow], link));
  if (wanted <= capacity * (1 + kLevelTolerance)) return kUnlimited;
  for (double level = 0;;) {
    double left = capacity;
    double hungry = 0;
    for (size_t index = 0; index < shares.size(); ++index) {
      const bool isContent = demands_[index] <= level;
      left -= isContent ? shares[index].load * demands_[index] : 0;
      hungry += isContent ? 0 : shares[index].load;
    }
    if (left / hungry <= level) return level;
    level = left / hungry;
  }
}

void FlowNetwork::settle() {
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile.
  for (size_t next = 0; next < staleLinks_.size(); ++next) {
    const int index = staleLinks_[next];
    Link& link = links_[index];
    link.isStale = false;
    const double level = levelOf(index);
    const double lower = std::min(level, link.level);
    if (level == link.level || std::abs(level - link.level) < kLevelTolerance * lower) continue;
    link.level = level;
    for (const Share& share : link.shares) {
      const Flow& flow = flows_[share.flow];
      if (flow.rateLimit <= lower) continue;
      staleFlows_.push_back(share.flow);
      for (const Use& use : flow.uses) {
        if (use.link != index) markStale(use.link);
      }
    }
  }
  for (const int flow : staleFlows_) updateRate(flow);
  staleLinks_.clear();
  staleFlows_.clear();
}

void FlowNetwork::updateRate(int index) {
  Flow& flow = flows_[index];
  const double rate = rateWithout(flow, -1);
  if (rate == flow.rate) return;
  flow.bytesLeft -= flow.rate * (now_ - flow.since);
  flow.since = now_;
  flow.rate = rate;
  const double end = now_ + flow.bytesLeft / rate;
  if (end < flow.wakesAt - kInstant) events_.push({flow.wakesAt = end, flow.token, index});
}

bool FlowNetwork::ends(const Event& event) {
  Flow& flow = flows_[event.flow];
  if (const double end = flow.since + flow.bytesLeft / flow.rate; end > now_ + kInstant) {
    events_.push({flow.wakesAt = end, flow.token, event.flow});
    return false;
  }
  for (const Use& use : flow.uses) {
    Link& link = links_[use.link];
    *std::ranges::find(link.shares, event.flow, &Share::flow) = link.shares.back();
    link.shares.pop_back();
    if (link.level != kUnlimited) markStale(use.link);
  }
  flow.wakesAt = kUnlimited;
  freeFlows_.push_back(event.flow);
  return true;
}

std::optional<int> FlowNetwork::next() {
  for (;;) {
    // Rates matter only once time passes.
    if (events_.empty() || events_.top().time > now_ + kInstant) settle();
    if (events_.empty()) return std::nullopt;
    const Event event = events_.top();
    events_.pop();
    if (event.flow != kNoFlow && flows_[event.flow].wakesAt != event.time) continue;
    now_ = std::max(now_, event.time);
    if (event.flow == kNoFlow) return event.token;
    if (ends(event)) return flows_[event.flow].token;
  }
}

}  // namespace tutti
