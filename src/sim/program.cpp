#include "sim/program.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "algo/transfers.h"

namespace tutti {
namespace {

// Beyond this it would take minutes and gigabytes.
constexpr size_t kMostProgramSteps = 4'000'000;

bool onlySends(const Step& step) {
  return step.sources.size() == 1 && !step.sources[0].isFifo() && step.destinations[0].isPeer();
}
bool onlyReceives(const Step& step) {
  return step.sources.size() == 1 && step.sources[0].isPeer() && step.destinations.size() == 1;
}

// The all-pairs kernels serve all peers of a phase at once.
void joinPhases(Lane& lane) {
  std::vector<Step> joined;
  bool wasSending = false;
  bool wasReceiving = false;
  for (const Step& step : lane.steps) {
    if ((wasSending && onlySends(step)) || (wasReceiving && onlyReceives(step))) {
      joined.back().from(step.sources).to(step.destinations);
    } else {
      joined.push_back(step);
    }
    wasSending = onlySends(step);
    wasReceiving = onlyReceives(step);
  }
  lane.steps = std::move(joined);
}

// The copy to itself has no peer. Every queue does a share of it.
Schedule transfersOfQueue(const Schedule& all, int rank, int ranks, int queue, int queues) {
  Schedule part{all.form, std::vector<Lane>(all.lanes.size())};
  for (size_t lane = 0; lane < all.lanes.size(); ++lane) {
    std::ranges::copy_if(all.lanes[lane].steps, std::back_inserter(part.lanes[lane].steps), [&](const Step& step) {
      const int round = roundOf(step.sources[0].isPeer() ? step.sources[0].index : rank,
                                step.destinations[0].isPeer() ? step.destinations[0].index : rank, ranks);
      return round == 0 || (round - 1) % queues == queue;
    });
  }
  return part;
}

// Adds one channel of all played ranks.
class ChannelBuilder {
 public:
  ChannelBuilder(SimulatedProgram& program, const ScheduleSet& schedules, const ClusterLinks& links, const Fold& fold,
                 int channel)
      : program_(program), schedules_(schedules), links_(links), fold_(fold), channel_(channel) {}

  void addBlock(const Schedule& schedule, int rank, int queue) {
    const auto busyLanes = std::ranges::count_if(schedule.lanes, [](const Lane& lane) { return !lane.steps.empty(); });
    for (int number = 0; number < std::ssize(schedule.lanes); ++number) {
      const std::vector<Step>& steps = schedule.lanes[number].steps;
      if (steps.empty()) continue;
      program_.lanes.push_back({rank, channel_, queue, number, program_.blocks, busyLanes > 1,
                                static_cast<int>(program_.steps.size()), static_cast<int>(steps.size())});
      for (const Step& step : steps) addStep(step);
    }
    ++program_.blocks;
  }

 private:
  void addStep(const Step& step) {
    SimulatedProgram::Step added{static_cast<float>(step.chunks.count), static_cast<int32_t>(program_.ports.size())};
    step.forEachOperand([&](const Place& place, bool sends) {
      if (!place.isFifo()) {
        (sends ? added.stores : added.loads) += added.chunks;
        return;
      }
      ++(sends ? added.destinations : added.sources);
      program_.ports.push_back(fifoOf(place, sends));
    });
    if (added.sources + added.destinations == 0) added.loads = added.stores /= static_cast<float>(schedules_.queues);
    program_.steps.push_back(added);
  }

  // A FIFO is known by its receiver, and by its sender as that sees it. One between lanes has their numbers too.
  int fifoOf(const Place& place, bool sends) {
    const SimulatedProgram::Lane& lane = program_.lanes.back();
    const int other = place.isPeer() ? place.index : lane.rank;
    std::array<int, 4> key{lane.rank, other, -1, -1};
    if (sends) key = {fold_.image(other, other), fold_.image(lane.rank, other), -1, -1};
    if (!place.isPeer())
      key = {lane.rank, lane.rank, sends ? lane.number : place.index, sends ? place.index : lane.number};
    const auto [entry, isNew] = fifos_.try_emplace(key, program_.fifos.size());
    if (isNew) program_.fifos.emplace_back();
    SimulatedProgram::Fifo& fifo = program_.fifos[entry->second];
    (sends ? fifo.senderLane : fifo.receiverLane) = static_cast<int>(program_.lanes.size()) - 1;
    if (sends && place.isPeer() && fifo.wiring.path == Wiring::Path::local && !program_.hasUnlikeRails) {
      const std::optional<Wiring> wiring =
          links_.wiringOf(lane.rank, other, schedules_.linkGroup, lane.queue * schedules_.mostChannels + channel_);
      program_.hasUnlikeRails = !wiring;
      fifo.wiring = wiring.value_or(Wiring());
    }
    return entry->second;
  }

  SimulatedProgram& program_;
  const ScheduleSet& schedules_;
  const ClusterLinks& links_;
  const Fold& fold_;
  int channel_;
  std::map<std::array<int, 4>, int> fifos_;
};

}  // namespace

SimulatedProgram::SimulatedProgram(const ScheduleSet& schedules, const ModelledJob& job, const ClusterLinks& links,
                                   const Fold& fold, bool foldsChannels)
    : period(schedules.variants) {
  // The channels of a link take its rank's nearest NICs in turn.
  for (const topo::NodeTopology::Rank& rank : job.topology.topologyOf(0).ranks) {
    if (job.topology.usesNetwork()) period = std::lcm(period, std::max(static_cast<int>(rank.nearestNics.size()), 1));
  }
  if (!foldsChannels || period > schedules.mostChannels) period = schedules.mostChannels;
  const int playedRanks = fold.playedNodes == fold.nodes ? job.ranks() : fold.playedNodes * fold.ranksOnNode;
  size_t stepsOfRank = 0;
  schedules.scheduleOf(0, job.ranks() - 1).forEachStep([&](const tutti::Step& /*step*/) { ++stepsOfRank; });
  if (const size_t total = stepsOfRank * playedRanks * period / fold.rankStride() / fold.channelStride();
      total > kMostProgramSteps) {
    throw Error(ncclInvalidUsage,
                fmt::format("It has about {} steps that differ, and the most that can be simulated is {}.", total,
                            kMostProgramSteps));
  }
  for (int channel = 0; channel + fold.channelStride() <= period; channel += fold.channelStride()) {
    ChannelBuilder builder(*this, schedules, links, fold, channel);
    for (int rank = 0; rank < playedRanks; rank += fold.rankStride()) {
      Schedule schedule = schedules.scheduleOf(channel, rank);
      form = schedule.form;
      if (schedules.lowering == Lowering::allPairs) joinPhases(schedule.lanes[0]);
      if (schedules.queues == 1) builder.addBlock(schedule, rank, 0);
      for (int queue = 0; schedules.queues > 1 && queue < schedules.queues; ++queue)
        builder.addBlock(transfersOfQueue(schedule, rank, job.ranks(), queue, schedules.queues), rank, queue);
    }
  }
}

size_t SimulatedProgram::stepsOfSlice(int channels) const {
  const auto unused = std::ranges::lower_bound(lanes, channels, {}, &Lane::channel);
  return unused == lanes.end() ? steps.size() : unused->firstStep;
}

}  // namespace tutti
