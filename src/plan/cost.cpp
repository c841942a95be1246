#include "plan/cost.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "exec/block_size.h"
#include "exec/program.h"
#include "plan/slicing.h"

namespace tutti {
namespace {

// Fitted to 2, 4 and 8 ranks that share an H200, with 4 to 32 channels each, and to processes on an x86 server.
constexpr ExecutorCost kGpuExecutor{.launch = 3.56,
                                    .hop = {0.93, 0.95, 2.9},
                                    .channelsRunAtOnce = true,
                                    .channelSpeed = 62,
                                    .loadWeight = 0.25,
                                    .slotWeight = {2.1, 1.17, 1},
                                    .memoryWeight = {1.28, 0.6, 0.48},
                                    .bytesPerChannel = {2048, 4096, 8192},
                                    .perSlice = {1.13, 1.35, 0.43},
                                    .withLanes = {1.9, 1.9, 1.23},
                                    .perTransfer = 2.2,
                                    .perStep = 0.4,
                                    .perChunk = 0.14,
                                    .perStepWithRanges = {1.5, 2, 2.2},
                                    .channelSpeedWithRanges = 15.8};
constexpr ExecutorCost kGpuAllPairsExecutor{.launch = 1.1,
                                            .hop = {0.91, 0, 6.6},
                                            .channelsRunAtOnce = true,
                                            .channelSpeed = 62,
                                            .loadWeight = 0.25,
                                            .slotWeight = {4.24, 0, 1.71},
                                            .memoryWeight = {2.4, 0, 1.53},
                                            .bytesPerChannel = {1024, 0, 4096},
                                            .perSlice = {1.26, 0, 3.13},
                                            .zeroCopyHop = 2.3,
                                            .perPeer = 0.25};
constexpr ExecutorCost kHostExecutor{.launch = 0.2,
                                     .hop = {0.2, 0.3, 0.4},
                                     .channelsRunAtOnce = false,
                                     .channelSpeed = 60,
                                     .slotWeight = {30, 15, 4},
                                     .bytesPerChannel = {1 << 20, 1 << 20, 1 << 20},
                                     .zeroCopyHop = 0.4,
                                     .perStep = 0.05,
                                     .perChunk = 0.02};
// A full bundle of small calls takes as long as one in this many would alone.
constexpr double kWorksInBundle = 8;
// A group often has a Send for each peer, and a block then runs all of one Send's channels in turn. So their stretches
// are longer by a factor of the peers, up to this.
constexpr int kMostStretchFactor = 4;
// What the tiny chunks that a warp moves at once take together, as a share of `perChunk`. It was measured on an H100,
// with ranges of 32 and of 512 chunks.
constexpr double kTinyChunksFactor = 0.75;
constexpr double kGpuMemorySpeed = 2900;
// Over PCIe, the phases of an all-pairs schedule keep the wire busy for only one in this much of their time.
constexpr double kAllPairsOverPcie = 1.35;

// A proxy sends and receives the messages of TCP one by one, and below this length it pays mostly for their number.
constexpr double kLeastStretchOverTcp = 64 * kKiB;

// Of the shorter of two phases, the simulator finds at most this much hidden behind the longer.
constexpr double kMostOverlap = 0.5;
// Of the time that a slice takes, it finds this much added by each hop of a tree along a rail.
constexpr double kFillOfRailTree = 0.4;
// Between nodes, it finds this much of a ring's latency hidden behind its transfers.
constexpr double kHiddenBetweenNodes = 0.25;
// And with a network to wait for, it finds only this much of the ranks on a shared path at the same time.
constexpr double kSharersAtOnce = 0.75;

bool hasRanges(const Analysis& analysis) { return analysis.form.widestMessage > 1; }

double chunkBytesOf(const CostQuery& query, int chunks) {
  return static_cast<double>(query.call.blockBytes) / (info(query.call.collective).chunksAreBlocks() ? 1 : chunks);
}

}  // namespace

CostModel::CostModel(const ClusterTopology& topology, const Routing& routing)
    : topology_(topology), routing_(routing), slowestPath_(routing.slowestPath()) {
  topo::PathType worst = topo::PathType::loc;
  size_t mostLocalRanks = 1;
  std::set<const topo::NodeTopology*> seen;
  for (const auto& node : topology.topologies()) {
    const topo::Graph& rings = node->ring;
    worst = std::max(worst, rings.typeIntra);
    nicLatency_ = std::max(nicLatency_, rings.latencyInter);
    mostLocalRanks = std::max(mostLocalRanks, node->ranks.size());
    if (!node->trivial) {
      wireSpeed_ = std::min(wireSpeed_, rings.bandwidth(topology.topologies().size() > 1));
      wires_ = std::max(wires_, static_cast<int>(rings.channels.size()));
      if (seen.insert(node.get()).second) findLinkSpeeds(*node);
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
  } else if (topology.hasSlowPathInANode()) {
    pathSharers_ = std::max(static_cast<double>(mostLocalRanks) / 2, 1.0);
  }
  isOverPcie_ = worst > topo::PathType::nvb;
  if (worst != topo::PathType::loc)
    wireInNode_ = topology.sharesPcieLink() ? kWireOfSharedPcie : isOverPcie_ ? kWireOfPcie : kWireOfNvlink;
  if (linkSpeeds_ && !topology.usesNetwork()) wireSpeed_ = std::min(wireSpeed_, linkSpeeds_->inNode);
}

void CostModel::findLinkSpeeds(const topo::NodeTopology& node) {
  LinkSpeeds speeds = linkSpeeds_.value_or(LinkSpeeds());
  for (const topo::NodeTopology::Rank& rank : node.ranks) {
    const double efficiency = std::min(nvlinkEfficiency(rank.sm), 1.0);
    double fastest = efficiency * rank.nvlinkBandwidth;
    for (const topo::NodeTopology::Reach& peer : rank.peers) {
      if (peer.type == topo::PathType::loc) continue;
      const double speed =
          peer.bandwidth * (peer.direct && peer.type <= topo::PathType::nvb ? efficiency : kPcieEfficiency);
      speeds.toPeer = std::min(speeds.toPeer, speed);
      fastest = std::max(fastest, speed);
    }
    if (fastest > 0) speeds.inNode = std::min(speeds.inNode, fastest);
    double nics = 0;
    for (const int nic : rank.nearestNics) nics += rank.nics[nic].bandwidth;
    if (nics > 0) speeds.nics = std::min(speeds.nics, nics);
  }
  linkSpeeds_ = speeds;
}

const ExecutorCost& CostModel::executorFor(Lowering lowering) const {
  if (!topology_.isOnGpus()) return kHostExecutor;
  return lowering == Lowering::allPairs ? kGpuAllPairsExecutor : kGpuExecutor;
}

double CostModel::microsPerChunk(const CostQuery& query) const {
  const bool mayBeTiny = topology_.isOnGpus() && info(query.call.collective).chunksAreBlocks();
  const int shift = mayBeTiny ? chunksAtOnceShift(query.protocol, query.call.blockBytes) : 0;
  return executorFor(query.lowering).perChunk * (shift == 0 ? 1 : kTinyChunksFactor / (1 << shift));
}

int CostModel::channelsWithin(int blocks, const CostQuery& query) const {
  return query.lowering == Lowering::transfers ? std::max(blocks / routing_.queues(), 1) : blocks;
}

int CostModel::mostChannels(const CostQuery& query) const {
  if (query.call.isTransfer())
    return query.lowering == Lowering::transfers ? pathOf(query).channels : routing_.blocksForTransfers();
  const int all = query.lowering == Lowering::transfers ? routing_.channelsPerRound() : routing_.channels();
  const int limit = query.call.constraints.mostChannels;
  return limit > 0 ? std::min(all, channelsWithin(limit, query)) : all;
}

// The bytes of a message that are worth one more channel.
double CostModel::stretchOf(const CostQuery& query) const {
  const double stretch = executorFor(query.lowering).bytesPerChannel[static_cast<int>(query.protocol)];
  if (query.call.isTransfer()) return stretch * std::clamp(topology_.ranks() - 1, 1, kMostStretchFactor);
  return usesTcp() && query.lowering == Lowering::none ? std::max(stretch, kLeastStretchOverTcp) : stretch;
}

int CostModel::channelsFor(const CostQuery& query, int chunks) const {
  const int least = std::max(channelsWithin(query.call.constraints.leastChannels, query), 1);
  const double wanted = std::max<double>(std::ceil(chunkBytesOf(query, chunks) / stretchOf(query)), least);
  return static_cast<int>(std::min<double>(wanted, mostChannels(query)));
}

bool CostModel::isZeroCopy(const CostQuery& query, const Analysis& analysis) const {
  const PlanRequest& call = query.call;
  const bool pulls = call.isInWindows && topology_.allowsZeroCopy() &&
                     mayPull(call.collective, call.blockBytes * info(call.collective).blocks(topology_.ranks()));
  return query.lowering == Lowering::allPairs && mayUseZeroCopy(analysis.allPairs.shots, query.protocol) &&
         (topology_.expectsZeroCopy() || pulls);
}

// How many transfers each queue runs one after another. It is 0 for anything else, and where channels do not run at
// once.
double CostModel::turnsOf(const CostQuery& query, const Analysis& analysis) const {
  const bool hasQueues = query.lowering == Lowering::transfers && executorFor(query.lowering).channelsRunAtOnce;
  return hasQueues ? std::ceil(analysis.messages / routing_.queues()) : 0;
}

// A lowering does the work of the steps in another way.
Analysis CostModel::asItRuns(const CostQuery& query, Analysis analysis) const {
  if (query.lowering == Lowering::none) {
    // A rank leaves a rooted call once its own part is done, which on average is half-way down the chain.
    if (info(query.call.collective).rooted && topology_.isOnGpus() && analysis.hops.inNodes > 1)
      analysis.hops.inNodes = (analysis.hops.inNodes + 1) / 2;
    return analysis;
  }
  analysis.steps = 0;
  if (query.lowering == Lowering::transfers) {
    if (query.call.isTransfer())
      analysis.hops = pathOf(query).crossesNetwork ? Hops{.betweenNodes = 1} : Hops{.inNodes = 1};
    const double turns = turnsOf(query, analysis);
    if (turns > 0) analysis.hops = {analysis.hops.inNodes * turns, analysis.hops.betweenNodes * turns};
  } else if (isZeroCopy(query, analysis)) {
    // Between the exchange and its release, a rank reads its own chunk of the sources' buffers. Under push it writes
    // that of the destinations' too. Under pull it writes only its own, and fetches the other results a hop later.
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

// What they add to one slice of all steps.
double CostModel::costOfRanges(const CostQuery& query, const Analysis& analysis) const {
  const double perStep = executorFor(query.lowering).perStepWithRanges[static_cast<int>(query.protocol)];
  return (hasRanges(analysis) ? analysis.steps * perStep : 0) + analysis.extraChunks * microsPerChunk(query);
}

double CostModel::latencyOfPass(const CostQuery& query, const Analysis& analysis) const {
  const auto protocol = static_cast<int>(query.protocol);
  const ExecutorCost& executor = executorFor(query.lowering);
  const double hopInNode =
      (isZeroCopy(query, analysis) ? executor.zeroCopyHop : executor.hop[protocol]) + wireInNode_[protocol];
  const double hopBetweenNodes = nicLatency_ + networkHop(topology_.networkIsRdma(), executor.hop[protocol]);
  const Hops& hops = analysis.hops;
  // A lane that hands sums over has all its steps before and after the hops between nodes.
  const bool handsSumsOver = analysis.handOvers > 0 && info(query.call.collective).reduces;
  const double stepsInHops = handsSumsOver ? hops.inNodes : hops.total();
  return hops.inNodes * hopInNode + hops.betweenNodes * hopBetweenNodes +
         std::max(analysis.steps - stepsInHops, 0.0) * executor.perStep + costOfRanges(query, analysis) +
         std::max(analysis.networkMessages - hops.total(), 0.0) * networkMessage(topology_.networkIsRdma());
}

double CostModel::slicesPerByte(const CostQuery& query, const ScheduleForm& form) const {
  const int group = query.lowering == Lowering::allPairs ? link_groups::kAllPairs : link_groups::kFirstAlgorithm;
  const size_t slice = sliceCapacity(routing_.linkGroup(group).format, query.protocol, form);
  return 1 / static_cast<double>(std::max<size_t>(slice, 1));
}

// How many slices each channel cuts a chunk into. It is below 1 where that does not fill a slot.
double CostModel::slicesOfChunk(const CostQuery& query, const ScheduleForm& form) const {
  return chunkBytesOf(query, form.chunks) / mostChannels(query) * slicesPerByte(query, form);
}

// What one channel takes for each byte of a chunk.
double CostModel::channelNanosPerByte(const CostQuery& query, const Analysis& analysis) const {
  const auto protocol = static_cast<int>(query.protocol);
  const ExecutorCost& executor = executorFor(query.lowering);
  const auto weigh = [&](const Accesses& accesses) { return accesses.stores + accesses.loads * executor.loadWeight; };
  double moving = (weigh(analysis.buffers) + weigh(analysis.slots) * executor.slotWeight[protocol]) /
                  (hasRanges(analysis) ? executor.channelSpeedWithRanges : executor.channelSpeed);
  if (isZeroCopy(query, analysis)) return moving;
  moving *= analysis.unevenness;
  if (analysis.lanes > 1) moving *= executor.withLanes[protocol];
  // A channel of transfers has only those of its own queue.
  if (const double turns = turnsOf(query, analysis); turns > 0) moving *= turns / analysis.messages;

  const double stops = executor.perSlice[protocol] * std::max(analysis.steps, 1.0) * slicesPerByte(query, {});
  // A pass of whole slots hides the latency of the next. The shorter passes of a schedule with ranges do not.
  const double extraPasses = (slicesPerByte(query, analysis.form) - slicesPerByte(query, {})) / kSlicesPerStep;
  double micros = stops + extraPasses * latencyOfPass(query, analysis);
  // Between GPUs the ranges are long and the slices many, and one lane has nothing to do while a step begins.
  if (linkSpeeds_ && hasRanges(analysis) && analysis.lanes == 1)
    micros += (kSlicesPerStep - 1) * extraPasses * costOfRanges(query, analysis);
  return moving + 1000 * micros;
}

// For a job whose links are known.
double CostModel::nanosOnLinks(const CostQuery& query, const Analysis& analysis) const {
  const LinkSpeeds& speeds = linkSpeeds_.value();
  const double onNics = analysis.networkChunksOfNode / wireSpeed_;
  if (analysis.isChain) {
    const double inNode = topology_.usesNetwork() ? speeds.inNode : wireSpeed_;
    return std::max(analysis.chunksInNode / inNode, onNics);
  }
  const double sharers = topology_.usesNetwork() ? std::max(kSharersAtOnce * pathSharers_, 1.0) : pathSharers_;
  // All channels turn to the same peer at once, and a rank has only its own NICs.
  const double inNode =
      std::max(analysis.chunksInNode / speeds.inNode, analysis.chunksInTurn / speeds.toPeer) * sharers;
  const double betweenNodes = std::max(onNics, analysis.networkChunksOfRank / speeds.nics);
  // Lanes overlap the two, the better the more often they hand over. A lowering, which has no steps, does both at once.
  const double passes = std::max(slicesOfChunk(query, analysis.form) / kSlicesPerStep, 1.0);
  const double overlap = analysis.steps == 0 ? 1 : kMostOverlap * (1 - 2 / std::max(analysis.handOvers * passes, 2.0));
  return inNode + betweenNodes - overlap * std::min(inNode, betweenNodes);
}

// In a chain some slices move while others wait for a hop, so the shorter of latency and transfer is partly hidden.
double CostModel::hiddenShare(const CostQuery& query, const Analysis& analysis) const {
  if (!analysis.isChain || usesTcp()) return 0;
  if (topology_.usesNetwork()) return linkSpeeds_ ? kHiddenBetweenNodes : 0;
  if (analysis.lanes > 1 || analysis.hops.total() <= 1 || info(query.call.collective).rooted) return 0;
  if (topology_.sharesPcieLink()) return kMostOverlap;
  return linkSpeeds_ ? 1 - 1 / std::max(kSlicesPerStep * slicesOfChunk(query, analysis.form), 1.0) : 0;
}

// A slice is stored at each hop before it goes on. That adds time where there are more hops than steps, as in a tree.
double CostModel::fillMicros(const CostQuery& query, const Analysis& analysis, double transferMicros) const {
  if (query.lowering != Lowering::none) return 0;
  if (linkSpeeds_ && topology_.usesNetwork()) {
    const double sliceMicros = transferMicros / std::max(slicesOfChunk(query, analysis.form), 1.0);
    const double moreHops = analysis.hops.total() - analysis.steps * analysis.lanes;
    if (moreHops > 0) return (1 - kMostOverlap) * moreHops * sliceMicros;
    // A tree between the nodes, with a lane for each direction, gets a slice at each hand-over.
    if (analysis.lanes > 2 && analysis.handOvers > 0)
      return kFillOfRailTree * analysis.hops.betweenNodes * sliceMicros / analysis.handOvers;
  }
  return -hiddenShare(query, analysis) * std::min(latencyOfPass(query, analysis), transferMicros);
}

// What all the wires together take for each byte of a chunk.
double CostModel::wireNanosPerByte(const CostQuery& query, const Analysis& analysis) const {
  const auto protocol = static_cast<int>(query.protocol);
  const double onWire = analysis.wireChunks / kPayloadShare[protocol];
  if (query.call.isTransfer() && !topology_.sharesPcieLink()) return onWire / pathOf(query).speed;
  // The search found the speed for a rank that has one neighbour on each side.
  double nanos = onWire / wireSpeed_ * (analysis.peersInNode > 2 ? pathSharers_ : 1);
  if (linkSpeeds_ && (query.lowering == Lowering::none || topology_.usesNetwork()))
    nanos = nanosOnLinks(query, analysis) / kPayloadShare[protocol];
  if (!isOverPcie_ || topology_.usesNetwork()) return nanos;
  if (query.lowering == Lowering::allPairs) return nanos * kAllPairsOverPcie;
  // With so few channels, the link stands idle for part of each slice's hop.
  const double stops = wireInNode_[protocol] * analysis.steps * slicesPerByte(query, {});
  return nanos + 1000 * stops / mostChannels(query);
}

Estimate CostModel::estimate(const CostQuery& query, const Analysis& ofSchedule) const {
  const Analysis analysis = asItRuns(query, ofSchedule);
  const ExecutorCost& executor = executorFor(query.lowering);
  const double kilobytes = chunkBytesOf(query, analysis.form.chunks) / 1000;
  const double inChannel = kilobytes * channelNanosPerByte(query, analysis);
  const double slotsInMemory = analysis.slots.total() * executor.memoryWeight[static_cast<int>(query.protocol)];
  const double inMemory = kilobytes * (analysis.buffers.total() + slotsInMemory) / memorySpeed_;
  const double onWires = kilobytes * wireNanosPerByte(query, analysis);
  const double peers = query.lowering == Lowering::allPairs ? topology_.ranks() - 1 : 0;

  // A channel has one of the rank's wires, but the peers of a lowered schedule are spread over them all.
  const double onOneWire = query.lowering == Lowering::none && analysis.isChain ? onWires * wires_ : onWires;
  const double launch = executor.launch + (query.lowering == Lowering::transfers ? executor.perTransfer : 0);
  const double latency = peers * analysis.hops.total() * executor.perPeer + latencyOfPass(query, analysis);
  const bool isBundled = query.lowering == Lowering::allPairs && query.protocol == Protocol::ll;
  Estimate estimate{.channels = channelsFor(query, analysis.form.chunks),
                    .latencyMicros = launch + latency,
                    .ownLatencyMicros = isBundled ? latency / kWorksInBundle : latency,
                    .oneChannelMicros = std::max(inChannel, onOneWire),
                    .sharedMicros = std::max(inMemory, onWires)};
  // Between GPUs, a range is spread over the channels by its whole length.
  if (linkSpeeds_ && hasRanges(analysis)) {
    const double chunkBytes = chunkBytesOf(query, analysis.form.chunks);
    const double stretch = stretchOf(query) / analysis.form.widestMessage;
    const double wanted =
        std::min<double>(std::ceil(chunkBytes / std::max<double>(stretch, kCutUnit)), mostChannels(query));
    estimate.channels = std::max(estimate.channels, static_cast<int>(wanted));
  }
  // An executor with only one thread also has to feed the wire with it.
  estimate.transferMicros = executor.channelsRunAtOnce
                                ? std::max(estimate.oneChannelMicros / mostChannels(query), estimate.sharedMicros)
                                : inChannel + onWires;
  estimate.transferMicros += fillMicros(query, analysis, estimate.transferMicros);
  return estimate;
}

}  // namespace tutti
