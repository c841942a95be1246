// Chooses the algorithm, the protocol and the channel count of a call.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "plan/constraints.h"
#include "plan/cost.h"
#include "plan/tuning.h"

namespace tutti {

struct Plan {
  const AlgorithmEntry* algorithm = nullptr;
  Protocol protocol = Protocol::simple;
  Lowering lowering = Lowering::none;
  int aggregation = INT_MAX;
  Estimate estimate;
  // Only a group sets these.
  int firstChannel = 0;
  bool mayBeBundled = false;  // See exec/cuda/all_pairs/works.cuh.

  double micros() const { return estimate.micros(); }
  bool isSameChoice(const Plan& other) const { return algorithm == other.algorithm && protocol == other.protocol; }
  int linkGroup(Collective collective) const;
};

// Its answers depend only on the call and on values that all ranks share, so all ranks decide alike.
// Any thread may ask. A collective's schedules are analysed when it is first asked about.
class Planner {
 public:
  struct Candidate {
    Plan plan;  // Its time is zero if the algorithm has no schedule for this job.
    std::optional<Exclusion> exclusion;
    std::optional<double> measuredMicros;

    bool mayBeMeasured() const { return !exclusion || !exclusion->isHard; }
  };

  struct OutgoingLink {
    LinkKey key;
    int channel;
  };

  // Throws if NCCL_ALGO or NCCL_PROTO is malformed, or TUTTI_SCHEDULE_FILE is refused. The topology must outlive it.
  Planner(const ClusterTopology& topology, const Settings& settings, const Tuning& tuning)
      : Planner(topology, settings, tuning, readScheduleFiles(settings)) {}
  Planner(const ClusterTopology& topology, const Settings& settings, const Tuning& tuning,
          std::vector<ScheduleFile> files);
  Planner(const Planner&) = delete;

  const ClusterTopology& topology() const { return topology_; }
  const Routing& routing() const { return routing_; }
  const CostModel& costModel() const { return costModel_; }
  const Constraints& constraints() const { return constraints_; }
  std::span<const AlgorithmEntry> entries() const { return algorithms_; }

  // The fastest of the candidates that are measured, or if there is none, the cheapest of those that are not excluded.
  // The call's own selection comes before both. Throws if that is forced and cannot run.
  Plan plan(const PlanRequest& call) const;
  // All that are not excluded, for a group to choose among.
  std::vector<Plan> allowedPlans(const PlanRequest& call) const;
  std::vector<Candidate> candidates(const PlanRequest& call) const;
  // A rank's transfer to itself.
  Plan planLocalCopy(size_t bytes) const;

  ScheduleForm formOf(const Plan& plan, Collective collective) const;
  // What `rank` does on the first channels. Channel c does as channel c % size().
  std::vector<Schedule> schedulesOf(const Plan& plan, Collective collective, int rank, int root) const;
  // The links on which it then sends.
  std::vector<OutgoingLink> outgoingLinks(const Plan& plan, Collective collective, int rank, int root) const;

  // A text that is equal on two ranks if their settings leave them the same options. It analyses every schedule.
  std::string describeOptions() const;
  // These stand for the files that a rank has read. Ranks decide alike only if they have the same.
  const std::string& tuningFingerprint() const { return tuningFingerprint_; }
  std::string scheduleFingerprint() const;
  const std::vector<ScheduleFile>& scheduleFiles() const { return files_; }
  bool isTuned() const { return !measured_.empty(); }

  // If the user's settings could not be obeyed for the collective, says so the first time. Otherwise empty.
  std::string takeComplaint(Collective collective);

 private:
  using AnalysisKey = std::tuple<const AlgorithmEntry*, Collective, int>;

  void addFile(const ScheduleFile& file);
  std::vector<Option> optionsOf(const AlgorithmEntry& algorithm) const;
  std::string whyImpossible(const Option& option, Collective collective) const;
  std::string whyUnwise(const Option& option) const;
  std::string whyNotAllPairs(Protocol protocol) const;
  void applyProtocolRules(OptionSet& set, Collective collective) const;
  OptionSet& builtInOptions(Collective collective) const;
  const OptionSet& optionsThatRoundOnce(Collective collective) const;

  // Calls visit(option) for the options of one call.
  template <class Visit>
  void forEachOption(const PlanRequest& call, Visit visit) const;
  std::optional<Plan> planSelected(const PlanRequest& call) const;
  const Analysis& analysisOf(const AlgorithmEntry& algorithm, Collective collective, int aggregation) const;
  Plan cost(const Option& option, const PlanRequest& call) const;
  std::optional<double> measured(const Option& option, const PlanRequest& call) const;

  const ClusterTopology& topology_;
  Routing routing_;
  CostModel costModel_;
  Constraints constraints_;
  std::string tuningFingerprint_;
  Tuning::Tables measured_;
  std::vector<ScheduleFile> files_;
  std::vector<AlgorithmEntry> algorithms_;  // The registry's, and then the files that are for this many ranks.
  std::vector<OptionSet> fileOptions_;
  std::map<Collective, std::string> fileComplaints_;

  mutable std::mutex mutex_;
  mutable std::map<Collective, OptionSet> builtInOptions_;
  mutable std::map<Collective, OptionSet> optionsThatRoundOnce_;
  mutable std::map<AnalysisKey, Analysis> analyses_;
};

}  // namespace tutti
