#include "plan/cost.h"

#include <algorithm>
#include <cmath>

#include "exec/program.h"

namespace tutti {
namespace {

// Fitted to ranks that share an H100, and to processes on an x86 server.
constexpr ExecutorCost kGpuExecutor{.launch = 3.8,
                                    .hop = {1, 1.05, 2.65},
                                    .channelsRunAtOnce = true,
                                    .channelSpeed = 52,
                                    .loadWeight = 0.25,
                                    .slotWeight = {2.8, 1.5, 1},
                                    .memoryWeight = {1.37, 0.73, 0.47},
                                    .bytesPerChannel = {2048, 4096, 8192},
                                    .perStep = 1,
                                    .perChunk = 0.1,
                                    .perStepWithRanges = {0.8, 0.85, 1.6},
                                    .channelSpeedWithRanges = 7};
constexpr ExecutorCost kGpuAllPairsExecutor{.launch = 0.76,
                                            .hop = {1.41, 0, 6.3},
                                            .channelsRunAtOnce = true,
                                            .channelSpeed = 48,
                                            .loadWeight = 0.25,
                                            .slotWeight = {5, 0, 1},
                                            .memoryWeight = {2.46, 0, 1},
                                            .bytesPerChannel = {1024, 0, 4096},
                                            .perSlice = {1, 0, 3},
                                            .zeroCopyHop = 2.86,
                                            .perPeer = 0.42};
constexpr ExecutorCost kHostExecutor{.launch = 0.2,
                                     .hop = {0.2, 0.3, 0.4},
                                     .channelsRunAtOnce = false,
                                     .channelSpeed = 60,
                                     .slotWeight = {30, 15, 4},
                                     .bytesPerChannel = {1 << 20, 1 << 20, 1 << 20},
                                     .zeroCopyHop = 0.4,
                                     .perStep = 0.05,
                                     .perChunk = 0.02};
// A group often has a Send for each peer, and a block then runs all of one Send's channels in turn. So their stretches
// are longer by a factor of the peers, up to this.
constexpr int kMostStretchFactor = 4;
constexpr double kGpuMemorySpeed = 2900;
constexpr double kHopOverTcp = 12;
constexpr double kMessageOverTcp = 5;

// Assumed, and never measured.
constexpr PerProtocol kWireOfNvlink = {0.15, 0.8, 0.8};
constexpr PerProtocol kWireOfPcie = {0.45, 1.4, 3.1};
constexpr double kHopOverRdma = 7;
constexpr double kMessageOverRdma = 0.5;

// The share of a slot that is data.
constexpr PerProtocol kPayload = {0.5, 120.0 / 128, 1};

bool hasRanges(const Analysis& analysis) { return analysis.form.widestMessage > 1; }

double chunkBytesOf(const CostQuery& query, int chunks) {
  return static_cast<double>(query.call.blockBytes) / (info(query.call.collective).chunksAreBlocks() ? 1 : chunks);
}

}  // namespace

CostModel::CostModel(const ClusterTopology& topology, const Routing& routing)
    : topology_(topology), routing_(routing), slowestPath_(routing.slowestPath()) {
  topo::PathType worst = topo::PathType::loc;
  double nicLatency = 0;
  size_t mostLocalRanks = 1;
  for (const auto& node : topology.topologies()) {
    const topo::Graph& rings = node->ring;
    worst = std::max(worst, rings.typeIntra);
    nicLatency = std::max(nicLatency, rings.latencyInter);
    mostLocalRanks = std::max(mostLocalRanks, node->ranks.size());
    if (!node->trivial) {
      wireSpeed_ = std::min(wireSpeed_, rings.bandwidth(topology.topologies().size() > 1));
      wires_ = std::max(wires_, static_cast<int>(rings.channels.size()));
    } else if (topology.usesNetwork()) {
      wireSpeed_ = std::min(wireSpeed_, topology.networkIsRdma() ? rings.bandwidth() : kLoopbackTcpSpeed);
    }
    // The ranks of a node that needed no search share one GPU.
    const size_t sharers = node->trivial ? node->ranks.size() : 1;
    if (topology.isOnGpus()) memorySpeed_ = std::min(memorySpeed_, kGpuMemorySpeed / static_cast<double>(sharers));
  }
  if (topology.sharesPcieLink()) {
    worst = topo::PathType::phb;
    wireSpeed_ = std::min(wireSpeed_, kPcieSpeed / topology.ranks());
  } else if (!topology.findPairWithoutFastPath().empty()) {
    pathSharers_ = std::max(static_cast<double>(mostLocalRanks) / 2, 1.0);
  }
  if (worst != topo::PathType::loc) wireInNode_ = worst <= topo::PathType::nvb ? kWireOfNvlink : kWireOfPcie;
  hopBetweenNodes_ = nicLatency + (topology.networkIsRdma() ? kHopOverRdma : kHopOverTcp);
  perNetworkMessage_ = topology.networkIsRdma() ? kMessageOverRdma : kMessageOverTcp;
}

const ExecutorCost& CostModel::executorFor(Lowering lowering) const {
  if (!topology_.isOnGpus()) return kHostExecutor;
  return lowering == Lowering::allPairs ? kGpuAllPairsExecutor : kGpuExecutor;
}

int CostModel::mostChannels(const CostQuery& query) const {
  if (query.lowering == Lowering::transfers)
    return query.call.isTransfer() ? pathOf(query).channels : routing_.channelsPerRound();
  return query.call.isTransfer() ? routing_.blocksForTransfers() : routing_.channels();
}

int CostModel::channelsFor(const CostQuery& query, int chunks) const {
  double stretch = executorFor(query.lowering).bytesPerChannel[static_cast<int>(query.protocol)];
  if (query.call.isTransfer()) stretch *= std::clamp(topology_.ranks() - 1, 1, kMostStretchFactor);
  return static_cast<int>(std::clamp<double>(std::ceil(chunkBytesOf(query, chunks) / stretch), 1, mostChannels(query)));
}

bool CostModel::isZeroCopy(const CostQuery& query, const Analysis& analysis) const {
  const PlanRequest& call = query.call;
  const bool pulls = call.isInWindows && topology_.allowsZeroCopy() &&
                     mayPull(call.collective, call.blockBytes * info(call.collective).blocks(topology_.ranks()));
  return query.lowering == Lowering::allPairs && mayUseZeroCopy(analysis.allPairs.shots, query.protocol) &&
         (topology_.expectsZeroCopy() || pulls);
}

// A lowering does the work of the steps in another way.
Analysis CostModel::asItRuns(const CostQuery& query, Analysis analysis) const {
  if (query.lowering == Lowering::none) return analysis;
  analysis.steps = 0;
  if (query.lowering == Lowering::transfers) {
    if (query.call.isTransfer()) analysis.hops = pathOf(query).crossesNetwork ? Hops{.betweenNodes = 1} : Hops{.inNodes = 1};
    // Each queue takes its transfers in turn. A transfer reads and writes a buffer and a slot.
    const bool isConcurrent = executorFor(query.lowering).channelsRunAtOnce;
    const double turns = isConcurrent ? std::ceil(analysis.messages / routing_.queues()) : analysis.messages;
    analysis.buffers = {std::max(turns, 1.0), std::max(turns, 1.0)};
    analysis.slots = {turns, turns};
    if (isConcurrent) analysis.hops = {analysis.hops.inNodes * turns, analysis.hops.betweenNodes * turns};
  } else if (isZeroCopy(query, analysis)) {
    // Between the exchange and its release, a rank reads its own chunk of the sources' buffers. Under push it writes that
    // of the destinations' too. Under pull it writes only its own, and fetches the other results a hop later.
    const AllPairsRoles& roles = analysis.allPairs.roles;
    const bool pushes = topology_.expectsZeroCopy() && !roles.isAllToAll();
    const double fetched = pushes ? 0 : std::max(roles.gathers.count - 1, 0);
    analysis.buffers = {roles.sources.count + fetched, pushes ? roles.destinations.count : 1 + fetched};
    analysis.slots = {};
    analysis.hops = {.inNodes = fetched > 0 && !info(query.call.collective).chunksAreBlocks() ? 3.0 : 2.0};
  } else {
    // A lone slot is written and then read, so both count.
    if (analysis.slots.total() < 2) analysis.slots = {1, 1};
  }
  return analysis;
}

double CostModel::latencyOfPass(const CostQuery& query, const Analysis& analysis) const {
  const auto protocol = static_cast<int>(query.protocol);
  const ExecutorCost& executor = executorFor(query.lowering);
  const double hopInNode =
      (isZeroCopy(query, analysis) ? executor.zeroCopyHop : executor.hop[protocol]) + wireInNode_[protocol];
  const Hops& hops = analysis.hops;
  return hops.inNodes * hopInNode + hops.betweenNodes * hopBetweenNodes_ +
         std::max(analysis.steps - hops.total(), 0.0) * executor.perStep +
         (hasRanges(analysis) ? analysis.steps * executor.perStepWithRanges[protocol] : 0) +
         analysis.extraChunks * executor.perChunk +
         std::max(analysis.networkMessages - hops.total(), 0.0) * perNetworkMessage_;
}

// What one channel takes for each byte of a chunk.
double CostModel::channelNanosPerByte(const CostQuery& query, const Analysis& analysis) const {
  const auto protocol = static_cast<int>(query.protocol);
  const ExecutorCost& executor = executorFor(query.lowering);
  const auto weigh = [&](const Accesses& accesses) { return accesses.stores + accesses.loads * executor.loadWeight; };
  const double moving = (weigh(analysis.buffers) + weigh(analysis.slots) * executor.slotWeight[protocol]) /
                        (hasRanges(analysis) ? executor.channelSpeedWithRanges : executor.channelSpeed);
  if (isZeroCopy(query, analysis)) return moving;

  const int group = query.lowering == Lowering::allPairs ? link_groups::kAllPairs : link_groups::kFirstAlgorithm;
  const auto slicesPerByte = [&](const ScheduleForm& form) {
    return 1 / std::max<double>(static_cast<double>(sliceCapacity(routing_.linkGroup(group).format, query.protocol, form)), 1);
  };
  const double perSlice = executor.perSlice[protocol] == 0 ? 0 : executor.perSlice[protocol] + wireInNode_[protocol];
  // A pass of whole slots hides the latency of the next. The shorter passes of a schedule with ranges do not.
  const double extraPasses = (slicesPerByte(analysis.form) - slicesPerByte({})) / kSlicesPerStep;
  return moving + 1000 * (perSlice * slicesPerByte({}) + extraPasses * latencyOfPass(query, analysis));
}

double CostModel::wireSpeedOf(const CostQuery& query, const Analysis& analysis) const {
  const double payload = kPayload[static_cast<int>(query.protocol)];
  if (query.call.isTransfer() && !topology_.sharesPcieLink()) return pathOf(query).speed * payload;
  // The search found the speed for a rank that has one neighbour on each side.
  return wireSpeed_ * payload / (analysis.peersInNode > 2 ? pathSharers_ : 1);
}

Estimate CostModel::estimate(const CostQuery& query, const Analysis& ofSchedule) const {
  const Analysis analysis = asItRuns(query, ofSchedule);
  const ExecutorCost& executor = executorFor(query.lowering);
  const double kilobytes = chunkBytesOf(query, analysis.form.chunks) / 1000;
  const double inChannel = kilobytes * channelNanosPerByte(query, analysis);
  const double slotsInMemory = analysis.slots.total() * executor.memoryWeight[static_cast<int>(query.protocol)];
  const double inMemory = kilobytes * (analysis.buffers.total() + slotsInMemory) / memorySpeed_;
  const double onWires = kilobytes * analysis.wireChunks / wireSpeedOf(query, analysis);
  const double peers = query.lowering == Lowering::allPairs ? topology_.ranks() - 1 : 0;

  // A channel has one of the rank's wires, but the peers of a lowered schedule are spread over them all.
  const double onOneWire = query.lowering == Lowering::none ? onWires * wires_ : onWires;
  Estimate estimate{.channels = channelsFor(query, analysis.form.chunks),
                    .latencyMicros = executor.launch + peers * executor.perPeer + latencyOfPass(query, analysis),
                    .launchMicros = executor.launch,
                    .oneChannelMicros = std::max(inChannel, onOneWire),
                    .sharedMicros = std::max(inMemory, onWires)};
  // An executor with only one thread also has to feed the wire with it.
  estimate.transferMicros = executor.channelsRunAtOnce
                                ? std::max(estimate.oneChannelMicros / mostChannels(query), estimate.sharedMicros)
                                : inChannel + onWires;
  return estimate;
}

}  // namespace tutti
