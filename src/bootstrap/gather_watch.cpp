#include "bootstrap/gather_watch.h"

#include <algorithm>

#include "base/rank_list.h"
#include "base/wire.h"
#include "bootstrap/control_plane.h"

namespace tutti {
namespace {

bool includes(const GatherId& gather, int rank) { return std::ranges::count(gather.among, rank) != 0; }

std::vector<int> excludedBy(const GatherId& gather, const ControlPlane& plane) {
  std::vector<int> ranks = plane.everyone();
  std::erase_if(ranks, [&](int rank) { return includes(gather, rank); });
  return ranks;
}

}  // namespace

const char* functionOf(Occasion occasion) {
  switch (occasion) {
    case Occasion::init: return "ncclCommInitRank";
    case Occasion::shrink: return "ncclCommShrink";
    case Occasion::grow: return "ncclCommGrow";
    case Occasion::suspend: return "ncclCommSuspend";
    case Occasion::resume: return "ncclCommResume";
    default: return "ncclCommSplit";
  }
}

struct GatherWatch::Notice {
  enum Kind : uint8_t { announcement, abandonment, exclusion };

  Kind kind;
  std::vector<GatherId> gathers;  // Only an abandonment can have more than one.
  RemoteError why;

  friend auto wireFields(Notice& self) { return std::tie(self.kind, self.gathers, self.why); }
};

GatherId GatherWatch::begin(Occasion occasion, const std::vector<int>& among) {
  uint32_t& count = counts_[{occasion, among}];
  // Ranks that a split failed on never begin its child's gather, so that takes its index from the split.
  if (occasion == Occasion::splitChild) count = lastSplit_.index;
  GatherId gather{occasion, among, count++};
  if (occasion == Occasion::split) lastSplit_ = gather;
  return gather;
}

bool GatherWatch::hasBegun(const GatherId& gather) const {
  const auto count = counts_.find({gather.occasion, gather.among});
  return count != counts_.end() && count->second > gather.index;
}

// This rank will never make that call, and its next one with the same ranks is to meet their next.
void GatherWatch::skip(const GatherId& gather) {
  uint32_t& count = counts_[{gather.occasion, gather.among}];
  count = std::max(count, gather.index + 1);
}

void GatherWatch::post(const std::vector<int>& to, const Notice& notice) {
  const Bytes body = wire::encode(notice);
  for (const int rank : to) {
    if (rank != plane_.rank()) plane_.post(rank, tags::kGatherNotice, body, ConnectionMode::oneShot);
  }
}

void GatherWatch::announce(const GatherId& gather, const std::vector<int>& to) {
  post(to, {.kind = Notice::announcement, .gathers = {gather}});
}

void GatherWatch::tellExcluded(const GatherId& shrink) {
  post(excludedBy(shrink, plane_), {.kind = Notice::exclusion, .gathers = {shrink}});
}

void GatherWatch::abandon(const GatherId& gather, const Error& why) { abandon(std::vector{gather}, why); }

void GatherWatch::abandon(const std::vector<GatherId>& gathers, const Error& why) {
  std::set<int> ranks;
  for (const GatherId& gather : gathers) {
    abandoned_.try_emplace(gather, Abandonment{why, gathers});
    ranks.insert(gather.among.begin(), gather.among.end());
  }
  post({ranks.begin(), ranks.end()}, {Notice::abandonment, gathers, RemoteError::of(why)});
}

void GatherWatch::readNotices() {
  const WaitLimit now{.deadline = std::chrono::steady_clock::now()};
  for (Message message{}; !plane_.mailbox().receive({.tag = tags::kGatherNotice}, message, now);) {
    const auto notice = wire::decode<Notice>(message.body);
    const auto isKnown = [&](int rank) { return rank >= 0 && rank < plane_.size(); };
    wire::require(isKnown(message.sender), "it names an unknown rank");
    for (const GatherId& gather : notice.gathers) {
      wire::require(std::ranges::all_of(gather.among, isKnown), "it names an unknown rank");
      if (notice.kind == Notice::announcement) announced_[message.sender] = gather;
      if (notice.kind == Notice::exclusion) excluders_.insert(gather.among.begin(), gather.among.end());
      if (notice.kind == Notice::abandonment)
        abandoned_.try_emplace(gather, Abandonment{notice.why.toError(), notice.gathers});
    }
  }
}

std::optional<Error> GatherWatch::findObstacle(const GatherId& gather, bool hasWaitedLong) {
  readNotices();
  // Two ranks are deadlocked if each waits in a gather that needs the other. An older announcement is of a gather that
  // this rank has begun since, or that was abandoned.
  for (const auto& [peer, theirs] : announced_) {
    if (!abandoned_.contains(gather) && includes(gather, peer) && !hasBegun(theirs) && !abandoned_.contains(theirs))
      resolveConflict(gather, peer, theirs);
  }
  auto found = abandoned_.find(gather);
  if (found == abandoned_.end() && gather.occasion == Occasion::splitChild) found = abandoned_.find(lastSplit_);
  if (found != abandoned_.end()) {
    for (const GatherId& rival : found->second.rivals) skip(rival);
    return found->second.why;
  }
  const auto excluder = std::ranges::find_first_of(gather.among, excluders_);
  if (!hasWaitedLong || excluder == gather.among.end()) return std::nullopt;
  const Error why(ncclInvalidUsage, fmt::format("Rank {} waits for {}, which has excluded it in a shrink with "
                                                "NCCL_SHRINK_ABORT. All survivors must exclude the same ranks.",
                                                plane_.rank(), plane_.nameOf(*excluder)));
  abandon(gather, why);
  return why;
}

// A shrink is how ranks recover from a failure, so any other call gives way to it.
void GatherWatch::resolveConflict(const GatherId& own, int peer, const GatherId& theirs) {
  const bool weShrink = own.occasion == Occasion::shrink;
  if (weShrink && theirs.occasion == Occasion::shrink) {
    if (own.among == theirs.among) return;
    return abandon(
        {own, theirs},
        {ncclInvalidUsage,
         fmt::format(
             "All survivors must exclude the same ranks in ncclCommShrink, but {} excludes {} and {} excludes {}.",
             plane_.nameOf(plane_.rank()), nameRanks(excludedBy(own, plane_)), plane_.nameOf(peer),
             nameRanks(excludedBy(theirs, plane_)))});
  }
  if (!weShrink && theirs.occasion != Occasion::shrink) {
    if (std::string_view(functionOf(own.occasion)) == functionOf(theirs.occasion)) return;
    return abandon({own, theirs},
                   {ncclInvalidUsage,
                    fmt::format("{} has called {}, but {} has called {}.", capitalised(plane_.nameOf(plane_.rank())),
                                functionOf(own.occasion), plane_.nameOf(peer), functionOf(theirs.occasion))});
  }
  const GatherId& other = weShrink ? theirs : own;
  skip(other);
  abandon(other, {ncclRemoteError, fmt::format("{} has called ncclCommShrink, while rank {} waits for it in {}.",
                                               capitalised(plane_.nameOf(weShrink ? plane_.rank() : peer)),
                                               weShrink ? peer : plane_.rank(), functionOf(other.occasion))});
}

}  // namespace tutti
