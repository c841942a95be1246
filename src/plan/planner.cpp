#include "plan/planner.h"

#include <fmt/core.h>

#include <limits>
#include <utility>

#include "base/error.h"
#include "plan/allow_list.h"

namespace tutti {
namespace {

// NCCL's other algorithms are understood, and select nothing.
constexpr std::array kAlgorithmWords = {"Ring",          "Tree",         "Direct", "OneShot",  "TwoShot",
                                        "CollNetDirect", "CollNetChain", "NVLS",   "NVLSTree", "PAT"};

}  // namespace

// NCCL_ALGO or NCCL_PROTO.
class Planner::UserList {
 public:
  UserList(const char* variable, const std::string& text, std::span<const char* const> words)
      : setting_(fmt::format("{}={}", variable, text)), list_(variable, text, words), words_(words) {}

  const std::string& setting() const { return setting_; }
  bool covers(Collective collective) const { return list_.allows(collective, 0).has_value(); }

  // A list either names what it allows or, after ^, what it does not. So of several words for one thing, any may say.
  bool allows(Collective collective, std::initializer_list<std::string_view> synonyms) const {
    const bool unnamed = *list_.allows(collective, static_cast<int>(words_.size()));
    return unnamed != std::ranges::any_of(synonyms, [&](std::string_view word) {
             const auto index = static_cast<size_t>(std::ranges::find(words_, word) - words_.begin());
             return index < words_.size() && *list_.allows(collective, static_cast<int>(index)) != unnamed;
           });
  }

  // Vetoes the options that `allowed` rejects, unless that would leave none. Says if it did.
  template <class Allowed>
  bool narrow(Choices& choices, Collective collective, const char* noun, Allowed allowed) const {
    if (std::ranges::none_of(choices.options, [&](const Option& each) { return each.veto.empty() && allowed(each); })) {
      choices.complain(fmt::format("{} leaves {} no {} that Tutti has, so it uses the best that there is.", setting_,
                                   info(collective).name, noun));
      return false;
    }
    for (Option& option : choices.options) {
      if (option.veto.empty() && !allowed(option)) option.veto = setting_ + " excludes it";
    }
    return true;
  }

 private:
  std::string setting_;
  AllowList list_;
  std::span<const char* const> words_;
};

Planner::Planner(const ClusterTopology& map, const Settings& settings, const Tuning& tuning)
    : map_(map), tuningFingerprint_(tuning.fingerprint()) {
  const UserList algoList("NCCL_ALGO", settings.text("NCCL_ALGO"), kAlgorithmWords);
  const UserList protoList("NCCL_PROTO", settings.text("NCCL_PROTO"), kProtocolNames);
  for (size_t index = 0; index < choices_.size(); ++index) {
    const auto collective = static_cast<Collective>(index);
    Choices& choices = choices_[index];
    choices.options = optionsFor(collective);
    if (choices.options[0].algorithm == Algorithm::local) continue;
    if (settings.enabled("TUTTI_DETERMINISTIC") && info(collective).reduces) {
      requireRankOrder(collective, algoList);
    } else {
      obeyAlgorithms(collective, algoList);
    }
    obeyProtocols(choices, collective, protoList);
    choices.advise([&](const Option& option) { return objectionTo(option.algorithm); });
    choices.advise([](const Option& option) {
      return option.algorithm == Algorithm::pairwise ? "Direct serves all peers in one round" : "";
    });
  }
  if (std::optional<JobSchedule> schedule = readScheduleFile(settings)) adopt(std::move(*schedule), protoList);
  if (tuning.jobs.empty()) return;  // Describing the job goes through all its ranks.
  if (const auto job = tuning.jobs.find(map.describe()); job != tuning.jobs.end()) {
    for (const auto& [collective, table] : job->second) choices_[static_cast<int>(collective)].measured = table;
  }
}

std::vector<Planner::Option> Planner::optionsFor(Collective collective) const {
  std::vector<Option> options;
  for (const Algorithm algorithm : kAlgorithms) {
    if (!serves(algorithm, collective, layout().ranks())) continue;
    const Shape shape = shapeOf(layout(), algorithm, collective);
    for (const Protocol protocol : kProtocols) {
      if (!runsUnder(algorithm, protocol)) continue;
      Option& option = options.emplace_back(Option{algorithm, protocol, shape});
      if (isDirect(algorithm)) option.veto = map_.directObstacle(protocol);
      if (mayUseZeroCopy(algorithm, protocol) && map_.expectsZeroCopy())
        option.shape = shapeOf(layout(), algorithm, collective, true);
    }
  }
  return options;
}

void Planner::requireRankOrder(Collective collective, const UserList& algoList) {
  Choices& choices = choices_[static_cast<int>(collective)];
  if (const std::string obstacle = map_.directObstacle(Protocol::simple); !obstacle.empty())
    throw Error(ncclInvalidUsage, fmt::format("TUTTI_DETERMINISTIC=1 needs Direct, but {}.", obstacle));
  for (Option& option : choices.options) {
    if (!isDirect(option.algorithm)) option.veto = "TUTTI_DETERMINISTIC=1 asks for rank order, which only Direct has";
  }
  if (!algoList.covers(collective)) return;
  const auto allows = [&](const char* shots) { return algoList.allows(collective, {"Direct", shots}); };
  if (allows("OneShot") || allows("TwoShot")) return obeyAlgorithms(collective, algoList);
  choices.complain(
      fmt::format("TUTTI_DETERMINISTIC=1 overrides {}, so {} uses Direct.", algoList.setting(), info(collective).name));
}

void Planner::obeyAlgorithms(Collective collective, const UserList& algoList) {
  if (!algoList.covers(collective)) return;
  const auto allowed = [&](const Option& option) {
    // Transfers cannot be named, so any list allows them.
    if (!isDirect(option.algorithm))
      return option.algorithm == Algorithm::pairwise || algoList.allows(collective, {nameOf(option.algorithm)});
    if (info(collective).chunksAreBlocks()) return algoList.allows(collective, {"Direct", "OneShot", "TwoShot"});
    return algoList.allows(collective, {"Direct", wordOf(option.algorithm)});
  };
  algoList.narrow(choices_[static_cast<int>(collective)], collective, "algorithm", allowed);
}

void Planner::obeyProtocols(Choices& choices, Collective collective, const UserList& protoList) const {
  const auto allowed = [&](const Option& option) { return protoList.allows(collective, {nameOf(option.protocol)}); };
  if (protoList.covers(collective) && protoList.narrow(choices, collective, "protocol", allowed)) return;
  choices.advise([&](const Option& each) { return each.protocol == Protocol::ll128 ? map_.ll128Hazard() : ""; }, true);
}

void Planner::adopt(JobSchedule schedule, const UserList& protoList) {
  if (schedule.size() != layout().ranks()) {
    return choices_[static_cast<int>(schedule.collective)].complain(
        fmt::format("TUTTI_SCHEDULE_FILE is for {}, so this communicator of {} uses the built-in algorithms.",
                    schedule.purpose(), layout().ranks()));
  }
  const Shape shape = shapeOf(schedule);
  for (const Protocol protocol : kProtocols) customChoices_.options.push_back({Algorithm::custom, protocol, shape});
  obeyProtocols(customChoices_, schedule.collective, protoList);
  custom_ = std::move(schedule);
}

const std::vector<Planner::Option>& Planner::optionsOf(Collective collective, int root) const {
  return (isCustom(collective, root) ? customChoices_ : choices_[static_cast<int>(collective)]).options;
}

std::string Planner::objectionTo(Algorithm algorithm) const {
  if (algorithm == Algorithm::tree && layout().treeNodes() == 1)
    return "on one node the tree is a chain, which is no shorter than the ring";
  return isDirect(algorithm) ? map_.directDrawback() : "";
}

Plan Planner::cost(const Option& option, size_t blockBytes) const {
  return estimate(map_.costs(), option.shape, blockBytes, option.algorithm, option.protocol,
                  option.algorithm == Algorithm::pairwise ? channelsPerPeer() : channels());
}

std::optional<double> Planner::measured(Collective collective, const Option& option, size_t blockBytes) const {
  const Tuning::Table& table = choices_[static_cast<int>(collective)].measured;
  if (table.empty() || !option.isOpen()) return std::nullopt;
  // The transfers of Pairwise are planned as Sends, so only the protocol of those can come about.
  if (option.algorithm == Algorithm::pairwise && option.protocol != plan(Collective::send, blockBytes).protocol)
    return std::nullopt;
  return interpolate(table, {option.algorithm, option.protocol}, blockBytes);
}

Plan Planner::plan(Collective collective, size_t blockBytes, int root) const {
  const Option* fastest = nullptr;
  double least = 0;
  for (const Option& option : optionsOf(collective, root)) {
    const std::optional<double> time = measured(collective, option, blockBytes);
    if (!time || (fastest != nullptr && *time >= least)) continue;
    fastest = &option;
    least = *time;
  }
  if (fastest != nullptr) return cost(*fastest, blockBytes);

  Plan best{.latencyMicros = std::numeric_limits<double>::infinity()};
  for (const Option& option : optionsOf(collective, root)) {
    if (!option.veto.empty()) continue;
    const Plan candidate = cost(option, blockBytes);
    // A tie goes to the plan that registered buffers would make faster.
    const bool winsTie = candidate.micros() == best.micros() && mayUseZeroCopy(option.algorithm, option.protocol);
    if (winsTie || candidate.micros() < best.micros()) best = candidate;
  }
  return best;
}

Plan Planner::planLocalCopy(size_t bytes) const { return cost({Algorithm::local, Protocol::simple}, bytes); }

std::vector<Planner::Candidate> Planner::candidates(Collective collective, size_t blockBytes) const {
  std::vector<Candidate> all;
  for (const Option& option : optionsOf(collective, 0))
    all.push_back({cost(option, blockBytes), option.veto, option.isOpen(), measured(collective, option, blockBytes)});
  return all;
}

std::string Planner::takeComplaint(Collective collective) {
  return std::exchange(choices_[static_cast<int>(collective)].complaint, {});
}

}  // namespace tutti
