#include "plan/cost.h"

#include <algorithm>
#include <cmath>

namespace tutti {
namespace {

// The share of a slot that is data.
constexpr PerProtocol kPayload = {0.5, 120.0 / 128, 1};

// Every rank of a ring does the same. A chain is judged by a rank in its middle, which both receives and sends.
Shape ringShape(const ChannelGraphs& layout, Collective collective) {
  const std::vector<int> ring = layout.ring(0);
  const Schedule schedule = layout.schedule(Algorithm::ring, collective, ring[0], ring[ring.size() > 2 ? 1 : 0], 0);
  Shape shape{.chunks = info(collective).chunksAreBlocks() ? 1 : schedule.chunks, .bufferAccesses = 0};
  for (const Step& step : schedule.lanes[0].steps) {
    const auto sends = std::ranges::count_if(step.destinations, &Place::isPeer);
    const auto slots = sends + std::ranges::count_if(step.sources, &Place::isPeer);
    shape.chunksSent += sends;
    shape.slotAccesses += slots;
    shape.bufferAccesses += std::ssize(step.sources) + std::ssize(step.destinations) - slots;
  }
  shape.chunksSent = std::max(shape.chunksSent, 1);
  const int laps = std::max(shape.chunksSent / (layout.ranks() - 1), 1);
  shape.hopsInNodes = laps * (layout.ranks() - layout.ringNodes());
  shape.hopsBetweenNodes = laps * (layout.ringNodes() - 1);
  return shape;
}

// Up and then down: from an arbitrary root, Broadcast and Reduce also climb before they descend. Over the two trees a
// rank sends the message twice on average.
Shape treeShape(const ChannelGraphs& layout, Collective collective) {
  const Tree tree = layout.tree(0);
  const auto lanes = static_cast<int>(treeSchedule(collective, tree, 0, 0).lanes.size());
  return {.hopsInNodes = 2 * (tree.longestChain() - 1),
          .hopsBetweenNodes = 2 * tree.nodeHeight(),
          .bufferAccesses = lanes,
          .slotAccesses = 2 * lanes,
          .chunksSent = 2};
}

// The root is the busiest. As rank 0, it is first in every range that is not empty.
Shape directShape(const ChannelGraphs& layout, Shots shots, Collective collective, bool zeroCopy) {
  const AllPairsRoles roles = directRoles(shots, collective, layout.ranks(), 0, 0);
  const auto peers = [](RankRange range) { return std::max(range.count - 1, 0); };
  const int sent = peers(roles.scatters) + peers(roles.destinations);
  const int received = peers(roles.sources) + peers(roles.gathers);
  const bool cutsTheBlock = shots == Shots::two && !info(collective).chunksAreBlocks();
  const int hops = cutsTheBlock || zeroCopy ? 2 : 1;
  const int givenChunks = shots == Shots::one ? 1 : peers(roles.scatters);
  const int zeroCopyChunks =
      collective == Collective::allToAll ? 2 * layout.ranks() : roles.sources.count + roles.destinations.count;
  const bool crosses = layout.ringNodes() > 1;
  return {.chunks = cutsTheBlock ? layout.ranks() : 1,
          .hopsInNodes = crosses ? 0 : hops,
          .hopsBetweenNodes = crosses ? hops : 0,
          .bufferAccesses = zeroCopy ? zeroCopyChunks : givenChunks + 2 + peers(roles.gathers),
          // A lone slot is written and then read, so both count.
          .slotAccesses = zeroCopy ? 0 : std::max(sent + received, 2),
          .chunksSent = std::max(sent, received),
          .peers = layout.ranks() - 1,
          .isZeroCopy = zeroCopy};
}

}  // namespace

Shape shapeOf(const ChannelGraphs& layout, Algorithm algorithm, Collective collective, bool zeroCopy) {
  const int crosses = layout.ringNodes() > 1 ? 1 : 0;
  const int transfers = info(collective).chunksAreBlocks() ? layout.ranks() - 1 : 1;
  switch (algorithm) {
    case Algorithm::ring: return ringShape(layout, collective);
    case Algorithm::tree: return treeShape(layout, collective);
    case Algorithm::oneShot:
    case Algorithm::twoShot: return directShape(layout, shotsOf(algorithm), collective, zeroCopy);
    case Algorithm::pairwise: return {1, 1 - crosses, crosses, 2, 2, std::max(transfers, 1)};
    case Algorithm::local:
    case Algorithm::custom: break;
  }
  return {};
}

Plan estimate(const CostModel& model, const Shape& shape, size_t blockBytes, Algorithm algorithm, Protocol protocol,
              int maxChannels) {
  const auto index = static_cast<size_t>(protocol);
  const ExecutorCost& executor = isDirect(algorithm) ? model.directExecutor : model.executor;
  const PathCost& path = algorithm == Algorithm::tree ? model.tree : model.ring;
  const double chunkBytes = static_cast<double>(blockBytes) / shape.chunks;
  const double channels = std::clamp<double>(std::ceil(chunkBytes / executor.bytesPerChannel[index]), 1, maxChannels);

  const double accesses = shape.bufferAccesses + shape.slotAccesses * executor.slotWeight[index];
  const double accessSpeed =
      std::min(executor.channelSpeed * (executor.channelsRunAtOnce ? channels : 1), model.memorySpeed);
  // A ring's channel has one of the rank's wires. Direct's and Pairwise's peers are spread over them all.
  const bool followsOneWire = algorithm == Algorithm::ring || algorithm == Algorithm::tree;
  const double wireSpeed = path.speed * kPayload[index] * (followsOneWire ? std::min(channels / path.width, 1.0) : 1);
  const double accessTime = accesses / accessSpeed;
  const double wireTime = shape.chunksSent / wireSpeed;
  // An executor with only one thread also has to feed the wire with it.
  const double nanos =
      chunkBytes * (executor.channelsRunAtOnce ? std::max(accessTime, wireTime) : accessTime + wireTime);
  const double hop = (shape.isZeroCopy ? executor.zeroCopyHop : executor.hop[index]) + path.wireInNode[index];
  const double latency = executor.launch + shape.peers * executor.perPeer + shape.hopsInNodes * hop +
                         shape.hopsBetweenNodes * path.hopBetweenNodes;
  return {algorithm, protocol, static_cast<int>(channels), latency, nanos / 1000};
}

}  // namespace tutti
