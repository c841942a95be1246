#include "sim/simulator.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/text.h"

namespace tutti {
namespace {

// A call with more slices of steps than this is extrapolated from shorter ones, which have at least these many slices.
constexpr size_t kMostSlicesPlayed = 200'000;
constexpr int64_t kFewestSlicesOfSample = 8;
constexpr size_t kMostSlicesPlayedInFull = 200'000'000;
constexpr size_t kMostSlicesTraced = 500'000;
// A protocol that is this much slower than one for larger calls will not catch up.
constexpr double kOutrunFactor = 1.15;

ModelledJob modelSimulatedJob(const SimulationOptions& options, ChannelBounds channelBounds, const Settings& settings) {
  const auto refuse = [](const std::string& why) { return Error(ncclInvalidUsage, why); };
  const JobOptions& wanted = options.job;
  if (!wanted.node.isGiven()) {
    throw refuse(fmt::format("A simulation needs a topology file, or one of the machines {}.",
                             fmt::join(topo::machineNames(), ", ")));
  }
  const int64_t ranks = wanted.ranks > 0
                            ? wanted.ranks
                            : wanted.nodes * std::ssize(topo::usablePart(topo::modelNode(wanted.node).node).gpus);
  if (ranks > kMostSimulatedRanks)
    throw refuse(
        fmt::format("The job has {} ranks, and the most that can be simulated is {}.", ranks, kMostSimulatedRanks));
  ModelledJob job = modelJob(wanted, channelBounds, settings);
  if (!job.gap.empty()) throw refuse(job.gap);
  if (job.ranks() < 2) throw refuse("One rank has nobody to communicate with.");
  if (const int rank = std::max(options.lateRank, options.slowLink ? options.slowLink->rank : 0); rank >= job.ranks())
    throw refuse(fmt::format("There is no rank {}: they run from 0 to {}.", rank, job.ranks() - 1));
  return job;
}

topo::Paths pathsOf(const ModelledJob& job, const Settings& settings) {
  topo::Node node = job.machine.value().node;
  node.gpus.resize(job.gpus);
  topo::Levels levels = job.machine.value().levelsFrom(topo::TopologyOptions::from(settings).levels);
  if (!job.topology.networkIsRdma()) levels.gdr = topo::PathType::loc;
  return {node, levels};
}

std::vector<ScheduleFile> schedulesFor(const SimulationOptions& options, const Settings& settings) {
  if (options.isNccl) return {};
  return options.schedule ? std::vector{provedSchedule(*options.schedule)} : readScheduleFiles(settings);
}

void requireAtMost(size_t slices, size_t most, const char* purpose) {
  if (slices <= most) return;
  throw Error(ncclInvalidUsage,
              fmt::format("The call has {} slices of steps, and the most that can be {} is {}. Take a "
                          "smaller size, or fewer nodes.",
                          slices, purpose, most));
}

}  // namespace

const char* Prediction::bottleneck() const {
  const size_t busiest = std::ranges::max_element(timing.busyMicros) - timing.busyMicros.begin();
  return load(busiest) < 0.5 ? "latency" : kResourceNames[busiest];
}

Simulator::Stage::Stage(const Simulator& owner, const ScheduleSet& schedules, const Fold& fold, bool foldsChannels)
    : links(owner.job_, owner.planner_.routing(), owner.paths_, owner.options_.fabric, fold, owner.options_.slowLink),
      program(schedules, owner.job_, links, fold, foldsChannels) {}

Simulator::Simulator(const SimulationOptions& options, Collective collective, ChannelBounds channelBounds,
                     Settings settings)
    : options_(options),
      collective_(collective),
      settings_(std::move(settings)),
      job_(modelSimulatedJob(options, channelBounds, settings_)),
      planner_(job_.topology, settings_, Tuning::read(settings_.text("TUTTI_TUNING_FILE")),
               schedulesFor(options, settings_)),
      paths_(pathsOf(job_, settings_)) {}

std::vector<Way> Simulator::waysOf(size_t blockBytes) const {
  return options_.isNccl
             ? waysOfNccl(planner_, job_, settings_, collective_, blockBytes)
             : waysOfTutti(planner_, {collective_, blockBytes, options_.schedule ? options_.schedule->root : 0});
}

Simulator::Stage& Simulator::stageOf(const Way& way) {
  if (const auto known = tooLarge_.find(way.algorithm); known != tooLarge_.end())
    throw Error(ncclInvalidUsage, known->second);
  const Nodes& nodes = job_.topology.peerTable().nodes;
  const bool mayFoldRails = way.schedules.lowering == Lowering::none;
  const bool fillsRails = mayFoldRails && way.channels % nodes[0].size() == 0;
  const std::tuple key(way.algorithm, way.schedules.lowering, way.aggregation, fillsRails);
  if (const auto known = stages_.find(key); known != stages_.end()) return *known->second;
  // Those for smaller calls will not be needed again.
  std::erase_if(stages_, [&](const auto& entry) {
    return std::get<0>(entry.first) == way.algorithm && std::get<2>(entry.first) / 4 > way.aggregation &&
           way.aggregation > 1;
  });
  Fold fold{job_.nodes(), job_.nodes()};
  std::unique_ptr<Stage> stage;
  if (!options_.isExact && !options_.slowLink && options_.lateRank < 0) {
    fold = findFold(nodes, options_.fabric.foldingUnit(), std::bind_front(way.schedules.scheduleOf, 0));
    const Fold finer = mayFoldRails ? withRailsFolded(fold, way.schedules.variants, way.schedules.scheduleOf) : fold;
    if (finer.rails == Fold::Rails::byRank || (finer.rails == Fold::Rails::byChannel && fillsRails))
      stage = std::make_unique<Stage>(*this, way.schedules, finer, true);
  }
  if (!stage || stage->program.hasUnlikeRails)
    stage = std::make_unique<Stage>(*this, way.schedules, fold, !options_.isExact);
  return *(stages_[key] = std::move(stage));
}

// All chunks and all slices are taken to be equally long.
Playing Simulator::playingOf(const Way& way, const ScheduleForm& form, size_t blockBytes) const {
  const double channelBytes =
      static_cast<double>(blockBytes) / (info(collective_).chunksAreBlocks() ? 1 : form.chunks) / way.channels;
  const double slices = std::ceil(channelBytes / static_cast<double>(way.sliceCapacity(form)));
  return {way.channels, static_cast<int64_t>(slices), channelBytes / slices, options_.lateRank, options_.lateMicros};
}

// Once a pipeline is full, each slice adds the same time, which is at least what it takes on the busiest link.
Timing Simulator::extrapolate(Stage& stage, const Way& way, Playing playing, int64_t mostSlices) const {
  const auto capacity = static_cast<double>(way.sliceCapacity(stage.program.form));
  const double slices = static_cast<double>(playing.slices) * playing.sliceBytes / capacity;
  const auto withFullSlices = [&](int64_t count) {
    const auto [entry, isNew] = stage.withFullSlices.try_emplace({way.protocol, way.channels, count});
    playing.slices = count;
    playing.sliceBytes = capacity;
    if (isNew) entry->second = play(stage.program, stage.links, way.cost, playing);
    return entry->second;
  };
  Timing timing = withFullSlices(mostSlices);
  const double growth =
      std::max(2 * (timing.micros - withFullSlices(mostSlices / 2).micros), std::ranges::max(timing.busyMicros));
  const double factor = slices / static_cast<double>(mostSlices);
  timing.micros += growth * (factor - 1);
  for (double& busy : timing.busyMicros) busy *= factor;
  return timing;
}

Prediction Simulator::predictWay(const Way& way, size_t blockBytes) {
  if (way.formula) return {way.algorithm, way.protocol, way.channels, *way.formula};
  Stage& stage = stageOf(way);
  const Playing playing = playingOf(way, stage.program.form, blockBytes);
  const size_t steps = stage.program.stepsOfSlice(way.channels);
  const int64_t mostSlices =
      std::max(static_cast<int64_t>(std::bit_floor(kMostSlicesPlayed / steps)), kFewestSlicesOfSample);
  if (options_.isExact) requireAtMost(steps * playing.slices, kMostSlicesPlayedInFull, "played in full");
  const bool playsAll = options_.isExact || playing.slices <= mostSlices;
  return {
      way.algorithm, way.protocol, way.channels,
      playsAll ? play(stage.program, stage.links, way.cost, playing) : extrapolate(stage, way, playing, mostSlices)};
}

Predictions Simulator::predict(size_t blockBytes) {
  const auto micros = [](const Prediction& each) { return each.timing.micros; };
  std::optional<Prediction> chosen;
  std::vector<Prediction> all;
  for (const Way& way : waysOf(blockBytes)) {
    if (outrun_.contains({way.algorithm, way.protocol}) && !way.isPlannersChoice) continue;
    try {
      all.push_back(predictWay(way, blockBytes));
    } catch (const Error& error) {
      if (error.code() != ncclInvalidUsage || way.isPlannersChoice) throw;
      tooLarge_[way.algorithm] = error.what();
    }
    if (way.isPlannersChoice) chosen = all.back();
  }
  if (all.empty()) throw Error(ncclInvalidUsage, tooLarge_.begin()->second);
  Predictions result{chosen.value_or(std::ranges::min(all, {}, micros))};
  for (const Prediction& each : all) {
    if (result.byAlgorithm.empty() || result.byAlgorithm.back().algorithm != each.algorithm)
      result.byAlgorithm.push_back(each);
    Prediction& best = result.byAlgorithm.back();
    if (micros(each) < micros(best)) best = each;
    for (const Prediction& other : all) {
      if (other.algorithm == each.algorithm && other.protocol > each.protocol &&
          micros(each) > kOutrunFactor * micros(other))
        outrun_.emplace(each.algorithm, each.protocol);
    }
  }
  return result;
}

Prediction Simulator::predictChoice(size_t blockBytes) {
  for (const Way& way : waysOf(blockBytes)) {
    if (way.isPlannersChoice) return predictWay(way, blockBytes);
  }
  return predict(blockBytes).chosen;
}

void Simulator::observe(size_t blockBytes, const SliceObserver& observer) {
  const Prediction choice = predictChoice(blockBytes);
  for (const Way& way : waysOf(blockBytes)) {
    if (way.algorithm != choice.algorithm || way.protocol != choice.protocol) continue;
    if (way.formula)
      throw Error(ncclInvalidUsage,
                  fmt::format("{0} is only a formula, and has no trace. Set NCCL_ALGO=^{0}.", way.algorithm));
    const Stage stage(*this, way.schedules, {job_.nodes(), job_.nodes()}, false);
    const Playing playing = playingOf(way, stage.program.form, blockBytes);
    requireAtMost(stage.program.stepsOfSlice(way.channels) * playing.slices, kMostSlicesTraced, "traced");
    play(stage.program, stage.links, way.cost, playing, observer);
  }
}

std::map<std::string, std::string> Simulator::omissions() const {
  std::map<std::string, std::string> reasons = tooLarge_;
  if (options_.isNccl) return reasons;
  const std::vector<Planner::Candidate> candidates = planner_.candidates({collective_, 1});
  for (const Planner::Candidate& each : candidates) {
    const auto isAllowedTwin = [&](const Planner::Candidate& other) {
      return other.plan.algorithm == each.plan.algorithm && !other.exclusion;
    };
    if (each.exclusion && std::ranges::none_of(candidates, isAllowedTwin))
      reasons[std::string(each.plan.algorithm->label())] = each.exclusion->reason;
  }
  return reasons;
}

}  // namespace tutti
