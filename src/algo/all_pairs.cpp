#include "algo/all_pairs.h"

#include <algorithm>
#include <span>

namespace tutti {
namespace {

// The roles that the kernels can play.
std::optional<AllPairsRoles> rolesFor(Shots shots, Collective collective, int ranks, int rank, int root) {
  const RankRange none;
  const RankRange all{0, ranks};
  const RankRange self{rank, 1};
  const RankRange theRoot{root, 1};
  const RankRange allAtRoot = rank == root ? all : none;
  const RankRange selfAtRoot = rank == root ? self : none;
  if (shots == Shots::one) {
    switch (collective) {
      case Collective::allReduce: return {{all, all, self, none}};
      case Collective::broadcast: return {{allAtRoot, theRoot, self, none}};
      case Collective::reduce: return {{theRoot, allAtRoot, selfAtRoot, none}};
      default: return std::nullopt;
    }
  }
  switch (collective) {
    case Collective::allReduce: return {{all, all, all, all}};
    case Collective::broadcast: return {{allAtRoot, theRoot, all, all}};
    case Collective::reduce: return {{all, all, theRoot, allAtRoot}};
    case Collective::reduceScatter: return {{all, all, self, none}};
    case Collective::allGather: return {{none, self, all, all}};
    case Collective::allToAll: return {{all, self, self, all}};
    default: return std::nullopt;
  }
}

// Takes a lane's steps off its front, phase by phase.
class Matcher {
 public:
  Matcher(const Lane& lane, Shots shots, int rank) : steps_(lane.steps), shots_(shots), rank_(rank) {}

  bool matches(const AllPairsRoles& roles) {
    // A copy of the rank's own block depends on no other step, so AlltoAll may begin or end with it.
    const bool copiesFirst = roles.isAllToAll() && takeReduce(roles);
    if (!takeScatter(roles.scatters)) return false;
    const bool hasReduced = copiesFirst || roles.sources.count == 0 || takeReduce(roles);
    if (!hasReduced && !roles.isAllToAll()) return false;
    return takeGather(roles.gathers) && (hasReduced || takeReduce(roles)) && steps_.empty();
  }

 private:
  bool isChunkOf(const Step& step, int owner) const {
    return step.chunks.count == 1 && step.chunks.first == (shots_ == Shots::one ? 0 : owner);
  }

  // With `own` in this rank's place.
  std::vector<Place> placesOf(RankRange ranks, const Place& own) const {
    std::vector<Place> places;
    for (int rank = ranks.first; ranks.contains(rank); ++rank) places.push_back(rank == rank_ ? own : peer(rank));
    return places;
  }

  // Whether `found` holds each of the range's ranks once, in any order. It is to leave out this rank.
  bool areOthersIn(std::vector<int> found, RankRange ranks) const {
    if (ranks.contains(rank_)) found.push_back(rank_);
    std::ranges::sort(found);
    return std::ssize(found) == ranks.count && std::ranges::adjacent_find(found) == found.end() &&
           std::ranges::all_of(found, [&](int rank) { return ranks.contains(rank); });
  }

  bool takeScatter(RankRange owners) {
    const auto isScatter = [&](const Step& step) {
      return !step.completesReduction && step.sources.size() == 1 && step.sources[0] == input &&
             std::ranges::all_of(step.destinations,
                                 [&](const Place& to) { return to.isPeer() && isChunkOf(step, to.index); });
    };
    std::vector<int> found;
    for (; !steps_.empty() && isScatter(steps_[0]); steps_ = steps_.subspan(1)) {
      for (const Place& to : steps_[0].destinations) found.push_back(to.index);
    }
    return areOthersIn(found, owners);
  }

  bool takeReduce(const AllPairsRoles& roles) {
    if (steps_.empty() || !isChunkOf(steps_[0], rank_)) return false;
    const Step& step = steps_[0];
    std::vector<int> receivers;
    for (const Place& to : step.destinations) {
      if (to.isPeer()) receivers.push_back(to.index);
    }
    const bool keeps = std::ranges::count(step.destinations, output) == 1;
    if (step.sources != placesOf(roles.sources, input) || keeps != roles.destinations.contains(rank_) ||
        std::ssize(step.destinations) != roles.destinations.count || !areOthersIn(receivers, roles.destinations))
      return false;
    steps_ = steps_.subspan(1);
    return true;
  }

  bool takeGather(RankRange owners) {
    const auto isGather = [&](const Step& step) {
      return !step.completesReduction && step.sources.size() == 1 && step.sources[0].isPeer() &&
             isChunkOf(step, step.sources[0].index) && step.destinations.size() == 1 && step.destinations[0] == output;
    };
    std::vector<int> found;
    for (; !steps_.empty() && isGather(steps_[0]); steps_ = steps_.subspan(1))
      found.push_back(steps_[0].sources[0].index);
    return areOthersIn(found, owners);
  }

  std::span<const Step> steps_;
  Shots shots_;
  int rank_;
};

}  // namespace

std::optional<AllPairsShape> matchAllPairs(const Schedule& schedule, Collective collective, int ranks, int rank,
                                           int root) {
  const ScheduleForm& form = schedule.form;
  if (ranks < 2 || schedule.lanes.size() != 1 || (form.chunks != 1 && form.chunks != ranks)) return std::nullopt;
  // On two ranks even a ring has this shape, and the general kernel moves its bytes faster. So there a schedule is
  // lowered only if it asks for the fp32 sums that these kernels are built around.
  if (ranks == 2 && form.sums != SumWidth::fp32) return std::nullopt;
  const Shots shots = form.chunks == 1 ? Shots::one : Shots::two;
  const std::optional<AllPairsRoles> roles = rolesFor(shots, collective, ranks, rank, root);
  if (!roles || !Matcher(schedule.lanes[0], shots, rank).matches(*roles)) return std::nullopt;
  return AllPairsShape{shots, *roles};
}

}  // namespace tutti
