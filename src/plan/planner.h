// Chooses the algorithm, the protocol and the channel count of a call.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "plan/cluster_topology.h"
#include "plan/schedule_file.h"
#include "plan/tuning.h"

namespace tutti {

// Its answers depend only on the call and on values that all ranks share, so all ranks decide alike.
class Planner {
 public:
  struct Candidate {
    Plan plan;
    std::string veto;  // Why it may not be chosen. Empty if it may.
    bool isOpen;       // To a measurement: it has no veto, or one that is only advice.
    std::optional<double> measuredMicros;
  };

  // Throws if NCCL_ALGO or NCCL_PROTO is malformed, or TUTTI_SCHEDULE_FILE is refused.
  Planner(const ClusterTopology& map, const Settings& settings, const Tuning& tuning);

  const ClusterTopology& map() const { return map_; }
  const ChannelGraphs& layout() const { return map_.layout(); }
  int channels() const { return map_.channels(); }

  // Transfers divide the channels among the peers, so that as many rounds as possible run at once.
  int channelsPerPeer() const { return std::max(1, channels() / std::max(1, layout().ranks() - 1)); }
  ChannelSet channelsOfRound(int round) const {
    return ChannelSet::range((round - 1) % (channels() / channelsPerPeer()) * channelsPerPeer(), channelsPerPeer());
  }

  // The schedule of TUTTI_SCHEDULE_FILE, if it is for this many ranks. The calls that it fits have no other algorithm.
  const std::optional<JobSchedule>& custom() const { return custom_; }
  bool isCustom(Collective collective, int root) const {
    return custom_ && custom_->collective == collective && custom_->root == root;
  }

  // The fastest of the candidates that are measured, or if there is none, the cheapest of those that have no veto.
  Plan plan(Collective collective, size_t blockBytes, int root = 0) const;
  Plan planLocalCopy(size_t bytes) const;
  std::vector<Candidate> candidates(Collective collective, size_t blockBytes) const;

  // Ranks decide alike only if they have the same.
  const std::string& tuningFingerprint() const { return tuningFingerprint_; }

  // If the user's lists left the collective nothing, says so the first time. Otherwise empty.
  std::string takeComplaint(Collective collective);

 private:
  class UserList;

  struct Option {
    Algorithm algorithm;
    Protocol protocol;
    Shape shape;
    std::string veto;
    bool vetoIsAdvice = false;

    bool isOpen() const { return veto.empty() || vetoIsAdvice; }
  };

  struct Choices {
    std::vector<Option> options;
    std::string complaint;
    Tuning::Table measured;

    void complain(const std::string& sentence) { complaint += complaint.empty() ? sentence : " " + sentence; }

    // Vetoes each option for which `objection` gives a reason, unless that would leave none. A measurement
    // overrules the veto, unless it is for safety.
    template <class Objection>
    void advise(Objection objection, bool isForSafety = false) {
      const auto remains = [&](const Option& each) {
        return each.veto.empty() && std::string(objection(each)).empty();
      };
      if (std::ranges::none_of(options, remains)) return;
      for (Option& option : options) {
        if (!option.veto.empty()) continue;
        option.veto = objection(option);
        option.vetoIsAdvice = !isForSafety && !option.veto.empty();
      }
    }
  };

  std::vector<Option> optionsFor(Collective collective) const;
  void requireRankOrder(Collective collective, const UserList& algoList);
  void obeyAlgorithms(Collective collective, const UserList& algoList);
  void obeyProtocols(Choices& choices, Collective collective, const UserList& protoList) const;
  void adopt(JobSchedule schedule, const UserList& protoList);
  const std::vector<Option>& optionsOf(Collective collective, int root) const;
  std::string objectionTo(Algorithm algorithm) const;

  Plan cost(const Option& option, size_t blockBytes) const;
  std::optional<double> measured(Collective collective, const Option& option, size_t blockBytes) const;

  const ClusterTopology& map_;
  std::string tuningFingerprint_;
  std::array<Choices, kCollectives.size()> choices_;
  std::optional<JobSchedule> custom_;
  Choices customChoices_;
};

}  // namespace tutti
