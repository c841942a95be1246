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

  const std::vector<uint8_t>& sourcePlaces() const { return sourcePlaces_; }

 private:
  bool isChunkOf(const Step& step, int owner) const {
    return step.chunks.count == 1 && step.chunks.first == (shots_ == Shots::one ? 0 : owner);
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

  // Whether `places` are the range's ranks in any order, with `own` standing for this rank.
  bool areRanksIn(const std::vector<Place>& places, const Place& own, RankRange ranks) const {
    std::vector<int> peers;
    for (const Place& place : places) {
      if (place.isPeer()) peers.push_back(place.index);
    }
    return std::ssize(places) == ranks.count && std::ranges::count(places, own) == (ranks.contains(rank_) ? 1 : 0) &&
           areOthersIn(peers, ranks);
  }

  bool takeReduce(const AllPairsRoles& roles) {
    if (steps_.empty() || !isChunkOf(steps_[0], rank_)) return false;
    const Step& step = steps_[0];
    if (!areRanksIn(step.sources, input, roles.sources) || !areRanksIn(step.destinations, output, roles.destinations))
      return false;
    const auto rankOf = [&](const Place& source) { return source.isPeer() ? source.index : rank_; };
    if (!std::ranges::is_sorted(step.sources, {}, rankOf)) {
      if (step.sources.size() > UINT8_MAX + 1) return false;
      sourcePlaces_.resize(step.sources.size());
      for (size_t place = 0; place < step.sources.size(); ++place)
        sourcePlaces_[rankOf(step.sources[place])] = static_cast<uint8_t>(place);
    }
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
  std::vector<uint8_t> sourcePlaces_;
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
  Matcher matcher(schedule.lanes[0], shots, rank);
  if (!roles || !matcher.matches(*roles)) return std::nullopt;
  return AllPairsShape{shots, *roles, matcher.sourcePlaces()};
}

bool addsInRankOrder(const JobSchedule& job) {
  for (const RankSchedules& schedules : job.variants) {
    for (int rank = 0; rank < job.size(); ++rank) {
      const auto shape = matchAllPairs(schedules[rank], job.collective, job.size(), rank, job.root);
      if (!shape || !shape->sourcePlaces.empty()) return false;
    }
  }
  return job.form().sums == SumWidth::fp32;
}

}  // namespace tutti
