// Predicts the time of a collective on a modelled cluster, by playing its schedules on the cluster's links.
// docs/simulation.md gives the model, its errors and what it leaves out.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "sim/libraries.h"

namespace tutti {

inline constexpr int kMostSimulatedRanks = 16'384;
// A measurement falls short if it has less than this share of the predicted speed.
inline constexpr double kExpectedShare = 0.7;

struct SimulationOptions {
  JobOptions job;
  bool isNccl = false;
  Fabric fabric;
  std::optional<SlowLink> slowLink;
  int lateRank = -1;
  double lateMicros = 0;
  bool isExact = false;                 // It folds nothing, and plays every slice.
  std::optional<JobSchedule> schedule;  // In place of those of TUTTI_SCHEDULE_FILE.
};

struct Prediction {
  std::string algorithm;
  Protocol protocol;
  int channels;
  Timing timing;

  // The share of the time for which the busiest of a kind is in use.
  double load(size_t resource) const { return timing.busyMicros[resource] / timing.micros; }
  // The kind with the highest load, or "latency" if none is busy half of the time.
  const char* bottleneck() const;
};

struct Predictions {
  Prediction chosen;                    // By Tutti's planner. NCCL is taken to choose its fastest.
  std::vector<Prediction> byAlgorithm;  // Each under its fastest protocol.
};

// Plays one collective.
class Simulator {
 public:
  // Throws if there can be no such job, if it is too large, or if its node is not known well enough.
  Simulator(const SimulationOptions& options, Collective collective, ChannelBounds channelBounds, Settings settings);
  Simulator(const Simulator&) = delete;

  const ModelledJob& job() const { return job_; }

  // Sizes should ascend, since a protocol that has fallen well behind one for larger calls is not played again.
  Predictions predict(size_t blockBytes);
  Prediction predictChoice(size_t blockBytes);
  // Plays the choice in full, for a trace.
  void observe(size_t blockBytes, const SliceObserver& observer);

  // Why an algorithm has no prediction, by its name.
  std::map<std::string, std::string> omissions() const;

 private:
  struct Stage {
    ClusterLinks links;
    SimulatedProgram program;
    std::map<std::tuple<Protocol, int, int64_t>, Timing> withFullSlices;  // By channels and slices too.

    Stage(const Simulator& owner, const ScheduleSet& schedules, const Fold& fold, bool foldsChannels);
  };

  std::vector<Way> waysOf(size_t blockBytes) const;
  Stage& stageOf(const Way& way);
  Playing playingOf(const Way& way, const ScheduleForm& form, size_t blockBytes) const;
  Prediction predictWay(const Way& way, size_t blockBytes);
  Timing extrapolate(Stage& stage, const Way& way, Playing playing, int64_t mostSlices) const;

  SimulationOptions options_;
  Collective collective_;
  Settings settings_;
  ModelledJob job_;
  Planner planner_;
  topo::Paths paths_;
  std::map<std::tuple<std::string, Lowering, int, bool>, std::unique_ptr<Stage>> stages_;
  std::set<std::pair<std::string, Protocol>> outrun_;
  std::map<std::string, std::string> tooLarge_;
};

}  // namespace tutti
