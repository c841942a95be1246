// Tutti's plans are the planner's, and its kernels' costs those of the cost model.
#include "algo/transfers.h"
#include "exec/program.h"
#include "sim/libraries.h"

namespace tutti {
namespace {

KernelCost costOfTutti(const Planner& planner, const PlanRequest& call, const Plan& plan, const LinkFormat& format) {
  const bool hasRanges = planner.formOf(plan, call.collective).widestMessage > 1;
  const ExecutorCost& executor = planner.costModel().executorFor(plan.lowering);
  const auto protocol = static_cast<int>(plan.protocol);
  const bool isRdma = planner.topology().networkIsRdma();
  const double store = 1e-3 / (hasRanges ? executor.channelSpeedWithRanges : executor.channelSpeed);
  const double slotStore = store * executor.slotWeight[protocol];
  const double perMessage = networkMessage(isRdma);
  // A hop of the cost model includes the step that ends it.
  const double hop = executor.hop[protocol] - executor.perStep;
  const double overNetwork = networkHop(isRdma, executor.hop[protocol]) - executor.perStep - perMessage;
  const bool isTransfers = plan.lowering == Lowering::transfers;
  return {.launch = executor.launch + (isTransfers ? executor.perTransfer : 0),
          .perStep = executor.perStep + (hasRanges ? executor.perStepWithRanges[protocol] : 0),
          .perChunk = planner.costModel().microsPerChunk({call, plan.lowering, plan.protocol}),
          .perPeer = executor.perPeer,
          .perByte = executor.perSlice[protocol] / static_cast<double>(format.payloadBytes(plan.protocol)),
          .bufferLoad = store * executor.loadWeight,
          .bufferStore = store,
          .slotLoad = slotStore * executor.loadWeight,
          .slotStore = slotStore,
          .withLanes = executor.withLanes[protocol],
          .payloadShare = kPayloadShare[protocol],
          .latency = {hop, hop + kWireOfNvlink[protocol], hop + kWireOfPcie[protocol], overNetwork},
          .perNetworkMessage = perMessage,
          .slicesPerStep = isTransfers ? INT_MAX : kSlicesPerStep};
}

}  // namespace

ScheduleSet schedulesOf(const AlgorithmEntry& algorithm, const ChannelGraphs& graphs, Collective collective,
                        int aggregation) {
  const auto scheduleOf = [&algorithm, &graphs, collective, aggregation](int channel, int rank) {
    if (collective != Collective::send) return algorithm.schedule({graphs, collective, rank, 0, channel, aggregation});
    Schedule shift = transferSchedule(Collective::send, wrap(rank + 1, graphs.ranks()));
    shift.lanes[kReceiveLane] = transferSchedule(Collective::recv, wrap(rank - 1, graphs.ranks())).lanes[kReceiveLane];
    return shift;
  };
  return {.scheduleOf = scheduleOf, .variants = algorithm.variants(graphs), .linkGroup = algorithm.linkGroup};
}

std::vector<Way> waysOfTutti(const Planner& planner, const PlanRequest& call) {
  const Collective collective = call.collective;
  const Routing& routing = planner.routing();
  const Plan chosen = planner.plan(call);
  std::vector<Way> ways;
  for (const Planner::Candidate& candidate : planner.candidates(call)) {
    const Plan& plan = candidate.plan;
    if (candidate.exclusion && !plan.isSameChoice(chosen)) continue;
    ScheduleSet schedules = schedulesOf(*plan.algorithm, routing.graphs(), collective, plan.aggregation);
    const bool hasRounds = plan.linkGroup(collective) == link_groups::kCollectiveTransfers;
    schedules.linkGroup = plan.linkGroup(collective);
    schedules.lowering = plan.lowering;
    schedules.queues = hasRounds ? routing.queues() : 1;
    schedules.mostChannels = hasRounds                        ? routing.channelsPerRound()
                             : collective == Collective::send ? routing.slowestPath().channels
                                                              : routing.channels();
    LinkFormat format = routing.linkGroup(schedules.linkGroup).format;
    if (plan.lowering == Lowering::transfers && planner.topology().usesNetwork())
      format.slotBytes = static_cast<uint32_t>(routing.networkSliceBytes());
    ways.push_back({.algorithm = std::string(plan.algorithm->label()),
                    .protocol = plan.protocol,
                    .channels = plan.estimate.channels,
                    .isPlannersChoice = plan.isSameChoice(chosen),
                    .aggregation = plan.aggregation,
                    .schedules = schedules,
                    .cost = costOfTutti(planner, call, plan, format),
                    .sliceCapacity = std::bind_front(sliceCapacity, format, plan.protocol)});
  }
  return ways;
}

}  // namespace tutti
