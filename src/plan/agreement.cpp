#include "plan/agreement.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/wire.h"
#include "exec/block_size.h"

namespace tutti {
namespace {

struct Decisions {
  std::string tuningFile;
  std::string scheduleFiles;
  std::string tuner;
  std::map<std::string, std::string> effects;  // Of the settings that are not spelt alike on all ranks.

  friend auto wireFields(Decisions& self) {
    return std::tie(self.tuningFile, self.scheduleFiles, self.tuner, self.effects);
  }
};

std::string describeTrees(const ChannelGraphs& graphs) {
  std::string text;
  for (int channel = 0; channel < graphs.variants(Graph::tree); ++channel) {
    for (int rank = 0; rank < graphs.ranks(); ++rank) text += fmt::format("{} ", graphs.tree(channel).parent(rank));
  }
  return fmt::format("{} {}", graphs.treeNodes(), std::hash<std::string>()(text));
}

// A text that is equal on two ranks if the setting has the same effect on both. `spelling` is its value.
std::string effectOf(std::string_view name, const std::string& spelling, const Planner& planner,
                     const Settings& settings) {
  const ClusterTopology& topology = planner.topology();
  const LinkFormat format = planner.routing().linkGroup(link_groups::kFirstAlgorithm).format;
  const auto onlyIf = [&](bool isUsed) { return isUsed ? spelling : std::string(); };
  const bool usesIb = topology.usesNetwork() && topology.networkIsRdma();
  const bool usesSockets = topology.usesNetwork() && !usesIb;
  if (name == "NCCL_ALGO" || name == "NCCL_PROTO" || name == "TUTTI_DETERMINISTIC") return planner.describeOptions();
  if (name == "NCCL_P2P_DIRECT_DISABLE") return topology.allowsZeroCopy() ? "allowed" : "";
  if (name == "NCCL_BUFFSIZE") return std::to_string(format.slotBytes);
  if (name == "NCCL_P2P_NET_CHUNKSIZE")
    return topology.usesNetwork() ? fmt::format("{} {}", format.slotBytes, planner.routing().networkSliceBytes()) : "";
  if (name == "TUTTI_LL_FLAG_BITS") return std::to_string(format.llFlagMask);
  if (name == "TUTTI_TREE_NODES") return describeTrees(planner.routing().graphs());
  if (name == "NCCL_NTHREADS")
    return topology.backend() == Backend::cuda ? std::to_string(blockWarpsFor(*settings.integer("NCCL_NTHREADS"))) : "";
  if (name == "NCCL_SOCKET_NTHREADS") return onlyIf(usesSockets);
  if (name == "NCCL_NSOCKS_PERTHREAD") return onlyIf(usesSockets && settings.integer("NCCL_SOCKET_NTHREADS") > 0);
  if (name == "NCCL_IB_QPS_PER_CONNECTION") return onlyIf(usesIb);
  if (name == "NCCL_IB_SPLIT_DATA_ON_QPS")
    return usesIb && settings.integer("NCCL_IB_QPS_PER_CONNECTION") > 1 && spelling != "0" ? "split" : "";
  return spelling;
}

}  // namespace

Bytes encodeDecisions(const Planner& planner, const Tuner* tuner, const Settings& settings) {
  Decisions decisions{planner.tuningFingerprint(), planner.scheduleFingerprint(),
                      tuner != nullptr ? tuner->name() : "none"};
  const std::map<std::string, std::string> spellings = settings.jobValues();
  for (const std::string& name : planner.topology().peerTable().unequalSettings)
    decisions.effects[name] = effectOf(name, spellings.at(name), planner, settings);
  return wire::encode(decisions);
}

void requireSameDecisions(const std::vector<Bytes>& decisions, const ControlPlane& plane) {
  const auto odd = std::ranges::find_if(decisions, [&](const Bytes& each) { return each != decisions[0]; });
  if (odd == decisions.end()) return;
  const int first = plane.numberOf(0);
  const int other = plane.numberOf(static_cast<int>(odd - decisions.begin()));
  auto ours = wire::decode<Decisions>(decisions[0]);
  const auto theirs = wire::decode<Decisions>(*odd);
  if (ours.tuningFile != theirs.tuningFile) {
    throw Error(ncclInvalidUsage, fmt::format("All ranks must have the same times in TUTTI_TUNING_FILE, or no file, "
                                              "but ranks {} and {} differ. {}",
                                              first, other, kHowToPassVariables));
  }
  if (ours.scheduleFiles != theirs.scheduleFiles) {
    throw Error(ncclInvalidUsage,
                fmt::format("All ranks must have the same schedules in TUTTI_SCHEDULE_FILE, but rank {} "
                            "has {} and rank {} has {}. {}",
                            first, ours.scheduleFiles, other, theirs.scheduleFiles, kHowToPassVariables));
  }
  if (ours.tuner != theirs.tuner) {
    throw Error(
        ncclInvalidUsage,
        fmt::format(
            "All ranks must have the same tuner plugin (NCCL_TUNER_PLUGIN), but rank {} has {} and rank {} has {}. {}",
            first, ours.tuner, other, theirs.tuner, kHowToPassVariables));
  }
  std::set<std::string> names;
  for (const Bytes& each : decisions) {
    for (const auto& [name, effect] : wire::decode<Decisions>(each).effects) {
      if (effect != ours.effects[name]) names.insert(name);
    }
  }
  throw disagreementOn(names, plane);
}

}  // namespace tutti
