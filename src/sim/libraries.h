// The ways in which Tutti and NCCL could run a call, as the simulator needs to know them.
#pragma once

#include <string>

#include "plan/planner.h"
#include "sim/player.h"

namespace tutti {

struct Way {
  std::string algorithm;
  Protocol protocol;
  int channels;
  bool isPlannersChoice = false;
  int aggregation = INT_MAX;  // With the algorithm and the lowering, it says which ways have the same schedules.
  ScheduleSet schedules;
  KernelCost cost;
  std::function<size_t(const ScheduleForm&)> sliceCapacity;
  std::optional<Timing> formula;  // In place of the last three, for an algorithm that is only a model.
};

// Each gives those that the settings allow, with the protocols of one algorithm in a row. The planner must outlive
// them.
std::vector<Way> waysOfTutti(const Planner& planner, const PlanRequest& call);
std::vector<Way> waysOfNccl(const Planner& planner, const ModelledJob& job, const Settings& settings,
                            Collective collective, size_t blockBytes);

// A Send to the next rank and a Recv from the one before stand for Collective::send.
ScheduleSet schedulesOf(const AlgorithmEntry& algorithm, const ChannelGraphs& graphs, Collective collective,
                        int aggregation);

}  // namespace tutti
