#include "health/diagnosis.h"

#include <algorithm>

#include "base/data_type.h"
#include "base/rank_list.h"

namespace tutti {
namespace {

// Ranks, grouped by the text that describes them.
using RankGroups = std::map<std::string, std::vector<int>>;

constexpr size_t kMaxGroups = 6;
constexpr size_t kMaxNamedRanks = 3;

constexpr const char* kEmptyCallsCount = " Unlike in NCCL, every rank must issue a collective even if its count is 0.";

constexpr std::array kOperatorNames = {"sum", "prod", "max", "min", "avg", "PreMulSum"};

uint64_t countOf(const RecordedCall& call) { return call.blockBytes / kDataTypes[call.type].bytes; }

// Names up to kMaxNamedRanks ranks with their hosts and processes. Of a longer list, only the first gets those.
std::string nameWithPlaces(const ControlPlane& plane, const std::vector<int>& ranks) {
  if (ranks.size() > kMaxNamedRanks)
    return fmt::format("{} (the first is {})", nameRanks(ranks), plane.nameOf(ranks[0]));
  std::vector<std::string> names;
  names.reserve(ranks.size());
  for (const int rank : ranks) names.push_back(plane.nameOf(rank));
  return fmt::to_string(fmt::join(names, " and "));
}

std::vector<std::pair<std::string, std::vector<int>>> smallestFirst(const RankGroups& groups) {
  std::vector<std::pair<std::string, std::vector<int>>> sorted(groups.begin(), groups.end());
  std::ranges::sort(sorted, {}, [](const auto& group) { return std::pair(group.second.size(), group.second[0]); });
  return sorted;
}

std::string describeTransferMismatch(const ControlPlane& plane, const std::map<int, RecordedCall>& calls) {
  auto send = calls.begin();
  auto receive = std::next(send);
  if (send->second.collective != Collective::send) std::swap(send, receive);
  if (send->second.blockBytes == receive->second.blockBytes) return {};
  const auto size = [](const RecordedCall& call) {
    return fmt::format("{} bytes (count {}, {})", call.blockBytes, countOf(call), kDataTypes[call.type].name);
  };
  return fmt::format("Send {} and its Recv differ in size: {} sends {}, but {} receives {}.", send->second.number,
                     plane.nameOf(send->first), size(send->second), plane.nameOf(receive->first),
                     size(receive->second));
}

// The calls have the same arguments.
std::string describeLayoutMismatch(const ControlPlane& plane, const std::map<int, RecordedCall>& calls) {
  RankGroups groups;
  for (const auto& [rank, call] : calls) groups[std::to_string(call.layout)].push_back(rank);
  if (groups.size() == 1) return {};
  const auto sorted = smallestFirst(groups);
  const RecordedCall& call = calls.begin()->second;
  LayoutCause cause = LayoutCause::none;
  for (const auto& [rank, each] : calls) cause = std::max(cause, causeOf(each.layout));
  const std::string subject = fmt::format("Collective {} ({})", call.number, info(call.collective).name);
  const std::string some = nameWithPlaces(plane, sorted[0].second);
  const std::string others = nameRanks(sorted[1].second);
  if (cause == LayoutCause::config) {
    return fmt::format(
        "{} was given another config by {} than by {}. All ranks must pass the same algSelection, "
        "minCTAs and maxCTAs.",
        subject, some, others);
  }
  if (cause == LayoutCause::tuner) {
    return fmt::format(
        "{} was planned differently on {} than on {}. The tuner plugin must give all ranks the same "
        "answer, and they must group their collectives alike.",
        subject, some, others);
  }
  return fmt::format(
      "{} was grouped differently by {} than by {}, or only some had its buffers in symmetric windows. "
      "All ranks must put the same collectives between ncclGroupStart and ncclGroupEnd, and use such windows alike.",
      subject, some, others);
}

constexpr std::array kFields = {"kind", "datatype", "count", "op", "root"};

std::string describeField(const RecordedCall& call, size_t field) {
  const std::array<std::string, kFields.size()> values = {"", kDataTypes[call.type].name, std::to_string(countOf(call)),
                                                          kOperatorNames.at(call.op), std::to_string(call.root)};
  const char* name = info(call.collective).name;
  return field == 0 ? name : fmt::format("{} with {} {}", name, kFields.at(field), values.at(field));
}

// Whether `other` has entered the call that matches `caller`'s. A call that waits for links while it is being captured
// has yet to be counted.
bool hasEntered(const RankStatus& other, const RecordedCall& call, int caller) {
  const Track track = call.trackAtPeer(caller);
  const auto isMatch = [&](const RecordedCall& each) { return each.track() == track && each.number == call.number; };
  return other.countOn(track) >= call.number || std::ranges::any_of(other.waiting, isMatch);
}

// Sorts the ranks that a call involves by whether they have entered it, have not, or did not reply.
struct Participation {
  Participation(const RankStatuses& statuses, const RecordedCall& call, int caller) {
    for (int rank = 0; rank < std::ssize(statuses); ++rank) {
      const std::optional<RankStatus>& other = statuses[rank];
      if (!call.involves(rank)) continue;
      if (!other) {
        silent.push_back(rank);
      } else if (hasEntered(*other, call, caller)) {
        entered.push_back(rank);
      } else {
        missing.push_back(rank);
      }
    }
  }

  std::vector<int> entered;
  std::vector<int> missing;
  std::vector<int> silent;
};

// The call to blame for `rank`'s wait: the first of its batch that some rank has not entered, or else the very first.
std::optional<RecordedCall> blockedCall(const RankStatuses& statuses, int rank) {
  const std::optional<RankStatus>& status = statuses[rank];
  if (!status || status->waiting.empty()) return std::nullopt;
  for (const RecordedCall& call : status->waiting) {
    const Participation participation(statuses, call, rank);
    if (!participation.missing.empty() || !participation.silent.empty()) return call;
  }
  return status->waiting[0];
}

std::string describeWait(const std::optional<RecordedCall>& call) {
  return call ? describe(*call) : "a call that the flight recorder no longer holds";
}

std::string explainSilence(const RankStatuses& statuses, int rank) {
  for (const std::optional<RankStatus>& observer : statuses) {
    if (!observer) continue;
    const auto gone = std::ranges::find(observer->departed, rank, &DepartedRank::rank);
    if (gone != observer->departed.end()) return describe(gone->how);
  }
  return "did not answer: stopped, cut off or gone";
}

std::string describeParticipation(const ControlPlane& plane, const RankStatuses& statuses, const RecordedCall& call) {
  const Participation participation(statuses, call, plane.rank());
  std::string text;
  if (call.isTransfer()) {
    if (participation.silent.empty()) {
      text = fmt::format(" {} has {}called the matching {}.", capitalised(plane.nameOf(call.root)),
                         participation.missing.empty() ? "" : "not ",
                         call.collective == Collective::send ? "Recv" : "Send");
    }
  } else {
    text = fmt::format(" {} entered it.", capitalised(nameRanks(participation.entered)));
    if (!participation.missing.empty())
      text += fmt::format(" {} did not.", capitalised(nameWithPlaces(plane, participation.missing)));
  }
  if (participation.missing.empty() && participation.silent.empty())
    text += " So a data link is cut, or a rank is held up by earlier work.";
  return text;
}

// Looks for a deadlock. From `first` it goes on to a rank that the current one waits for and that is itself waiting,
// until a rank repeats. Returns an empty string if the chain ends instead.
std::string describeCycle(const RankStatuses& statuses, int first) {
  std::vector<int> path;
  int rank = first;
  while (std::ranges::count(path, rank) == 0) {
    path.push_back(rank);
    const std::optional<RecordedCall> call = blockedCall(statuses, rank);
    if (!call) return {};
    const std::vector<int> missing = Participation(statuses, *call, rank).missing;
    const auto next = std::ranges::find_if(missing, [&](int each) { return blockedCall(statuses, each).has_value(); });
    if (next == missing.end()) return {};
    rank = *next;
  }
  path.erase(path.begin(), std::ranges::find(path, rank));
  return fmt::format(
      " These ranks wait for each other in a cycle: {} -> {}. Calls that must run together belong in one group.",
      fmt::join(path, " -> "), rank);
}

std::string describeStatus(const RankStatuses& statuses, int rank) {
  const std::optional<RankStatus>& status = statuses[rank];
  if (!status) return explainSilence(statuses, rank);
  if (!status->failure.empty()) return "failed: " + status->failure;
  if (status->isWaiting()) return "waiting in " + describeWait(blockedCall(statuses, rank));
  return status->recent.empty() ? "no call yet" : "not waiting; last called " + describe(status->recent.back());
}

}  // namespace

std::string describe(const RecordedCall& call) {
  const CollectiveInfo& about = info(call.collective);
  const char* graph = call.isCaptured ? ", in a graph" : "";
  if (call.isTransfer()) {
    return fmt::format("{} {} {} rank {} ({} bytes{})", about.name, call.number,
                       call.collective == Collective::send ? "to" : "from", call.root, call.blockBytes, graph);
  }
  std::string arguments = fmt::format("count {}, {}", countOf(call), kDataTypes[call.type].name);
  if (about.reduces) arguments += fmt::format(", {}", kOperatorNames.at(call.op));
  if (about.rooted) arguments += fmt::format(", root {}", call.root);
  return fmt::format("collective {} ({}, {}{})", call.number, about.name, arguments, graph);
}

const char* describe(ExitReason how) {
  constexpr std::array kWords = {"died", "has exited", "has destroyed its communicator", "has aborted its communicator",
                                 "has revoked its communicator"};
  return kWords.at(static_cast<size_t>(how));
}

std::string describeMismatch(const ControlPlane& plane, const std::map<int, RecordedCall>& calls) {
  if (calls.size() < 2) return {};
  if (calls.begin()->second.isTransfer()) return describeTransferMismatch(plane, calls);
  for (size_t field = 0; field < kFields.size(); ++field) {
    RankGroups groups;
    for (const auto& [rank, call] : calls) groups[describeField(call, field)].push_back(rank);
    if (groups.size() == 1) continue;
    const auto sorted = smallestFirst(groups);
    std::vector<std::string> clauses;
    for (const auto& [words, ranks] : sorted) {
      // The smallest group is most likely the one at fault, so it is named with its hosts.
      const std::string who = clauses.empty() ? nameWithPlaces(plane, ranks) : nameRanks(ranks);
      if (clauses.size() < kMaxGroups) clauses.push_back(fmt::format("{} called {}", who, words));
    }
    const bool anyIsEmpty = std::ranges::any_of(calls, [](const auto& each) { return each.second.isEmpty(); });
    return fmt::format("Collective {} differs in its {}: {}{}.{}", calls.begin()->second.number, kFields.at(field),
                       fmt::join(clauses, "; "), sorted.size() > kMaxGroups ? "; and so on" : "",
                       anyIsEmpty ? kEmptyCallsCount : "");
  }
  return describeLayoutMismatch(plane, calls);
}

std::string describeStall(const ControlPlane& plane, const RankStatuses& statuses) {
  const std::optional<RecordedCall> subject = blockedCall(statuses, plane.rank());
  const std::string ownWait = describeWait(subject);
  const auto waited = std::chrono::floor<std::chrono::seconds>(statuses[plane.rank()].value_or(RankStatus()).waited);
  std::string text = fmt::format("Rank {} of communicator {:#x} has waited {} s in {}.", plane.rank(), plane.id(),
                                 waited.count(), ownWait);
  if (subject) text += describeParticipation(plane, statuses, *subject);
  RankGroups silent;
  RankGroups elsewhere;
  for (int rank = 0; rank < plane.size(); ++rank) {
    const std::optional<RankStatus>& status = statuses[rank];
    if (!status) silent[explainSilence(statuses, rank)].push_back(rank);
    if (!status || !status->isWaiting()) continue;
    if (const std::string wait = describeWait(blockedCall(statuses, rank)); wait != ownWait)
      elsewhere[wait].push_back(rank);
  }
  for (const auto& [why, ranks] : silent)
    text += fmt::format(" {} {}.", capitalised(nameWithPlaces(plane, ranks)), why);
  auto others = smallestFirst(elsewhere);
  others.resize(std::min(others.size(), kMaxGroups));
  for (const auto& [wait, ranks] : others)
    text += fmt::format(" {} {} in {}.", capitalised(nameRanks(ranks)), ranks.size() == 1 ? "waits" : "wait", wait);
  return text + describeCycle(statuses, plane.rank());
}

std::string describeStatuses(const ControlPlane& plane, const RankStatuses& statuses) {
  RankGroups groups;
  for (int rank = 0; rank < plane.size(); ++rank) groups[describeStatus(statuses, rank)].push_back(rank);
  std::string text;
  for (const auto& [words, ranks] : smallestFirst(groups))
    text += fmt::format("  {}: {}\n", ranks.size() == 1 ? plane.nameOf(ranks[0]) : nameRanks(ranks), words);
  const RankStatus own = statuses[plane.rank()].value_or(RankStatus());
  if (own.isWaiting() && own.failure.empty()) text += fmt::format("  {}\n", describeStall(plane, statuses));
  if (!own.recent.empty()) text += fmt::format("  Last calls of rank {}:\n", plane.rank());
  for (const RecordedCall& call : own.recent) text += fmt::format("    {}\n", describe(call));
  return text;
}

}  // namespace tutti
