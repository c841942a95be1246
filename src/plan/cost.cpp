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
                                    .channelSpeed = 44,
                                    .slotWeight = {1.37, 0.73, 0.47},
                                    .bytesPerChannel = {2048, 4096, 8192},
                                    .perStep = 1,
                                    .perChunk = 0.1,
                                    .perStepWithRanges = {0.8, 0.85, 1.6},
                                    .channelSpeedWithRanges = 7};
constexpr ExecutorCost kGpuAllPairsExecutor{.launch = 0.76,
                                            .hop = {1.41, 0, 6.3},
                                            .channelsRunAtOnce = true,
                                            .channelSpeed = 44,
                                            .slotWeight = {2.46, 0, 1.77},
                                            .bytesPerChannel = {1024, 0, 4096},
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
// All-pairs LL has a leaner kernel for calls of one slice. A longer call's slots cost this many times as much.
constexpr double kLongAllPairsLl = 1.5;
constexpr double kGpuMemorySpeed = 2900;
constexpr double kHopOverTcp = 12;
constexpr double kMessageOverTcp = 5;
constexpr double kLoopbackTcpSpeed = 2;

// Assumed, and never measured.
constexpr PerProtocol kWireOfNvlink = {0.15, 0.8, 0.8};
constexpr PerProtocol kWireOfPcie = {0.45, 1.4, 3.1};
constexpr double kHopOverRdma = 7;
constexpr double kMessageOverRdma = 0.5;

// The share of a slot that is data.
constexpr PerProtocol kPayload = {0.5, 120.0 / 128, 1};

bool hasRanges(const Analysis& analysis) { return analysis.form.widestMessage > 1; }

double chunkBytesOf(const CostQuery& query, int chunks) {
  return static_cast<double>(query.blockBytes) / (info(query.collective).chunksAreBlocks() ? 1 : chunks);
}

}  // namespace

CostModel::CostModel(const ClusterTopology& topology, const Routing& routing) : topology_(topology), routing_(routing) {
  topo::PathType worst = topo::PathType::loc;
  double nicLatency = 0;
  size_t mostLocalRanks = 1;
  for (const auto& node : topology.topologies()) {
    const topo::Graph& rings = node->ring;
    worst = std::max(worst, rings.typeIntra);
    nicLatency = std::max(nicLatency, rings.latencyInter);
    mostLocalRanks = std::max(mostLocalRanks, node->ranks.size());
    if (!node->trivial) {
      const double each =
          topology.topologies().size() > 1 ? std::min(rings.speedIntra, rings.speedInter) : rings.speedIntra;
      wireSpeed_ = std::min(wireSpeed_, each * static_cast<double>(rings.channels.size()));
      wires_ = std::max(wires_, static_cast<int>(rings.channels.size()));
    } else if (topology.usesNetwork()) {
      wireSpeed_ = std::min(wireSpeed_, topology.networkIsRdma() ? rings.bandwidth() : kLoopbackTcpSpeed);
    }
    // The ranks of a node that needed no search share one GPU.
    const size_t sharers = node->trivial ? node->ranks.size() : 1;
    if (topology.isOnGpus()) memorySpeed_ = std::min(memorySpeed_, kGpuMemorySpeed / static_cast<double>(sharers));
  }
  if (!topology.findPairWithoutFastPath().empty())
    pathSharers_ = std::max(static_cast<double>(mostLocalRanks) / 2, 1.0);
  if (worst != topo::PathType::loc) wireInNode_ = worst <= topo::PathType::nvb ? kWireOfNvlink : kWireOfPcie;
  hopBetweenNodes_ = nicLatency + (topology.networkIsRdma() ? kHopOverRdma : kHopOverTcp);
  perNetworkMessage_ = topology.networkIsRdma() ? kMessageOverRdma : kMessageOverTcp;
}

const ExecutorCost& CostModel::executorFor(Lowering lowering) const {
  if (!topology_.isOnGpus()) return kHostExecutor;
  return lowering == Lowering::allPairs ? kGpuAllPairsExecutor : kGpuExecutor;
}

int CostModel::channelsFor(const CostQuery& query, int chunks) const {
  const double wanted =
      chunkBytesOf(query, chunks) / executorFor(query.lowering).bytesPerChannel[static_cast<int>(query.protocol)];
  const int most = query.lowering == Lowering::transfers ? routing_.channelsPerPeer() : routing_.channels();
  return static_cast<int>(std::clamp<double>(std::ceil(wanted), 1, most));
}

bool CostModel::isZeroCopy(const CostQuery& query, const Analysis& analysis) const {
  return query.lowering == Lowering::allPairs && mayUseZeroCopy(analysis.allPairs.shots, query.protocol) &&
         topology_.expectsZeroCopy();
}

// A lowering does the work of the steps in another way.
Analysis CostModel::asItRuns(const CostQuery& query, Analysis analysis) const {
  if (query.lowering == Lowering::none) return analysis;
  analysis.steps = 0;
  if (query.lowering == Lowering::transfers) {
    // Each set of channels takes its transfers in turn. A transfer reads and writes a buffer and a slot.
    const bool isConcurrent = executorFor(query.lowering).channelsRunAtOnce;
    const double turns = isConcurrent ? std::ceil(analysis.messages / routing_.roundsAtOnce()) : analysis.messages;
    analysis.bufferAccesses = 2 * std::max(turns, 1.0);
    analysis.slotAccesses = 2 * turns;
    if (isConcurrent) analysis.hops = {analysis.hops.inNodes * turns, analysis.hops.betweenNodes * turns};
  } else if (isZeroCopy(query, analysis)) {
    // A rank reads and writes its own chunk of its peers' buffers, between the exchange and its release.
    const AllPairsRoles& roles = analysis.allPairs.roles;
    analysis.bufferAccesses =
        roles.isAllToAll() ? 2 * roles.gathers.count : roles.sources.count + roles.destinations.count;
    analysis.slotAccesses = 0;
    analysis.hops = {.inNodes = 2};
  } else {
    // A lone slot is written and then read, so both count.
    analysis.slotAccesses = std::max(analysis.slotAccesses, 2.0);
  }
  return analysis;
}

double CostModel::latencyOf(const CostQuery& query, const Analysis& analysis, double channelBytes) const {
  const auto protocol = static_cast<int>(query.protocol);
  const ExecutorCost& executor = executorFor(query.lowering);
  const double hopInNode =
      (isZeroCopy(query, analysis) ? executor.zeroCopyHop : executor.hop[protocol]) + wireInNode_[protocol];
  const Hops& hops = analysis.hops;
  const double onePass = hops.inNodes * hopInNode + hops.betweenNodes * hopBetweenNodes_ +
                         std::max(analysis.steps - hops.total(), 0.0) * executor.perStep +
                         (hasRanges(analysis) ? analysis.steps * executor.perStepWithRanges[protocol] : 0) +
                         analysis.extraChunks * executor.perChunk +
                         std::max(analysis.networkMessages - hops.total(), 0.0) * perNetworkMessage_;
  // A pass of whole slots hides the latency of the next. The shorter passes of a schedule with ranges do not.
  const LinkFormat format = routing_.linkGroup(link_groups::kFirstAlgorithm).format;
  const auto passesOf = [&](const ScheduleForm& form) {
    const size_t slice = std::max<size_t>(sliceCapacity(format, query.protocol, form), 1);
    return std::ceil(channelBytes / static_cast<double>(kSlicesPerStep * slice));
  };
  const double peers = query.lowering == Lowering::allPairs ? topology_.ranks() - 1 : 0;
  return executor.launch + peers * executor.perPeer + onePass * (1 + passesOf(analysis.form) - passesOf({}));
}

double CostModel::wireSpeedOf(const CostQuery& query, const Analysis& analysis, int channels) const {
  double speed = wireSpeed_ * kPayload[static_cast<int>(query.protocol)];
  // A channel has one of the rank's wires, but the peers of a lowered schedule are spread over them all.
  if (query.lowering == Lowering::none) speed *= std::min(static_cast<double>(channels) / wires_, 1.0);
  // The search found the speed for a rank that has one neighbour on each side.
  return analysis.peersInNode > 2 ? speed / pathSharers_ : speed;
}

double CostModel::slotWeightOf(const CostQuery& query, double channelBytes) const {
  const ExecutorCost& executor = executorFor(query.lowering);
  const double weight = executor.slotWeight[static_cast<int>(query.protocol)];
  if (&executor != &kGpuAllPairsExecutor || query.protocol != Protocol::ll) return weight;
  const size_t slice = routing_.linkGroup(link_groups::kAllPairs).format.payloadBytes(Protocol::ll);
  return channelBytes > static_cast<double>(slice) ? weight * kLongAllPairsLl : weight;
}

Estimate CostModel::estimate(const CostQuery& query, const Analysis& ofSchedule) const {
  const Analysis analysis = asItRuns(query, ofSchedule);
  const ExecutorCost& executor = executorFor(query.lowering);
  const double chunkBytes = chunkBytesOf(query, analysis.form.chunks);
  const int channels = channelsFor(query, analysis.form.chunks);

  const double accesses = analysis.bufferAccesses + analysis.slotAccesses * slotWeightOf(query, chunkBytes / channels);
  const double channelSpeed = hasRanges(analysis) ? executor.channelSpeedWithRanges : executor.channelSpeed;
  const double accessTime =
      accesses / std::min(channelSpeed * (executor.channelsRunAtOnce ? channels : 1), memorySpeed_);
  const double wireTime = analysis.wireChunks / wireSpeedOf(query, analysis, channels);
  // An executor with only one thread also has to feed the wire with it.
  const double nanos =
      chunkBytes * (executor.channelsRunAtOnce ? std::max(accessTime, wireTime) : accessTime + wireTime);
  return {channels, latencyOf(query, analysis, chunkBytes / channels), nanos / 1000};
}

}  // namespace tutti
