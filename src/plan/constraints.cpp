#include "plan/constraints.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace tutti {
namespace {

// The collectives that a clause can name: those that have a choice of algorithm.
constexpr std::array<std::string_view, 6> kTargets = {"Broadcast",     "Reduce",    "AllGather",
                                                      "ReduceScatter", "AllReduce", "AlltoAll"};

std::string_view findWord(const std::string& setting, std::string_view word, std::span<const std::string_view> words) {
  const auto found =
      std::ranges::find_if(words, [&](std::string_view known) { return equalsIgnoringCase(word, known); });
  if (found != words.end()) return *found;
  throw Error(ncclInvalidUsage,
              fmt::format("{} has the unknown word \"{}\". Valid there: {}.", setting, word, fmt::join(words, ", ")));
}

std::vector<std::string_view> algorithmWords() {
  std::vector<std::string_view> words;
  for (const Algorithm& row : algorithms()) {
    // With one rank there is nothing to choose.
    if (row.mostRanks == 1) continue;
    for (const std::string_view word : {row.family, row.name}) {
      if (std::ranges::count(words, word) == 0) words.push_back(word);
    }
  }
  // NCCL's other algorithms are understood, and select nothing.
  words.insert(words.end(), {"CollNetDirect", "CollNetChain", "NVLS", "NVLSTree"});
  return words;
}

// A row also answers to the names of those in its family that do not serve the collective.
std::vector<std::string_view> namesOf(const Algorithm& row, Collective collective) {
  std::vector<std::string_view> names = {row.name, row.family};
  for (const Algorithm& other : algorithms()) {
    if (std::string_view(other.family) == row.family && !other.collectives.contains(collective))
      names.emplace_back(other.name);
  }
  return names;
}

std::string leavesNothing(const AllowList& list, Collective collective, const char* noun) {
  return fmt::format("{} leaves {} no {} that Tutti has, so it uses the best that there is.", list.setting(),
                     info(collective).name, noun);
}

}  // namespace

AllowList::AllowList(std::string_view variable, std::string_view text, const std::vector<std::string_view>& words)
    : setting_(fmt::format("{}={}", variable, text)) {
  bool isFirst = true;
  for (const std::string_view part : split(text, ';')) {
    const size_t colon = part.find(':');
    std::string_view names = colon == std::string_view::npos ? part : trim(part.substr(colon + 1));
    Clause clause{.excludes = consume(names, '^')};
    for (const std::string_view name : split(names, ',')) clause.words.insert(findWord(setting_, name, words));

    if (colon != std::string_view::npos) {
      const std::string_view target = findWord(setting_, trim(part.substr(0, colon)), kTargets);
      clauses_[static_cast<int>(collectiveNamed(target).value_or(Collective::allReduce))] = clause;
    } else if (isFirst) {
      clauses_.fill(clause);
    } else {
      throw Error(ncclInvalidUsage,
                  fmt::format("{}: only the first clause may omit its collective. Write, for example, AllReduce:{}.",
                              setting_, part));
    }
    isFirst = false;
  }
}

bool AllowList::allows(Collective collective, const std::vector<std::string_view>& names) const {
  const std::optional<Clause>& clause = clauses_[static_cast<int>(collective)];
  const auto isListed = [&](std::string_view name) { return clause->words.contains(name); };
  return !clause || std::ranges::any_of(names, isListed) != clause->excludes;
}

Constraints::Constraints(const Settings& settings)
    : needsRankOrder_(settings.enabled("TUTTI_DETERMINISTIC")),
      algorithms_("NCCL_ALGO", settings.text("NCCL_ALGO"), algorithmWords()),
      protocols_("NCCL_PROTO", settings.text("NCCL_PROTO"), {kProtocolNames.begin(), kProtocolNames.end()}) {}

void Constraints::applyToAlgorithms(OptionSet& set, Collective collective) const {
  const bool isOrdered = needsRankOrder_ && info(collective).reduces;
  set.exclude(true, [&](const Option& option) {
    const bool breaksOrder = isOrdered && option.lowering != Lowering::allPairs;
    return breaksOrder ? "TUTTI_DETERMINISTIC=1 asks for rank order, which only Direct has" : "";
  });
  const std::string reason = algorithms_.setting() + " excludes it";
  const auto byList = [&](const Option& option) {
    return algorithms_.allows(collective, namesOf(option.algorithm->row, collective)) ? "" : reason;
  };
  if (set.narrow(true, byList)) return;
  if (info(collective).pairwise) {
    // A list that was written for NCCL says nothing of these, which are plain transfers there.
    set.narrow(true, [&](const Option& option) { return option.lowering == Lowering::transfers ? "" : reason; });
  } else if (isOrdered) {
    set.complain(fmt::format("TUTTI_DETERMINISTIC=1 overrides {}, so {} uses Direct.", algorithms_.setting(),
                             info(collective).name));
  } else {
    set.complain(leavesNothing(algorithms_, collective, "algorithm"));
    const auto listed = std::ranges::find_if(set.options, [&](const Option& option) { return byList(option).empty(); });
    if (listed != set.options.end() && listed->exclusion)
      set.complain(fmt::format("{} is declined: {}.", listed->algorithm->row.name, listed->exclusion->reason));
  }
}

bool Constraints::applyToProtocols(OptionSet& set, Collective collective) const {
  if (!protocols_.covers(collective)) return false;
  const bool isObeyed = set.narrow(true, [&](const Option& option) {
    return protocols_.allows(collective, {nameOf(option.protocol)}) ? "" : protocols_.setting() + " excludes it";
  });
  if (!isObeyed) set.complain(leavesNothing(protocols_, collective, "protocol"));
  return isObeyed;
}

}  // namespace tutti
