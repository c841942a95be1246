#include "plan/routing.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "algo/transfers.h"
#include "base/log.h"
#include "exec/work.h"

namespace tutti {
namespace {

// Where there is no topology to go by.
constexpr int kChannelsInOneGpu = 32;
constexpr int kChannelsOnTheHost = 2;
// Even a slow link needs a few, to hide its latency.
constexpr int kFewestGpuChannels = 4;
constexpr int kFewestChannelsToAPeer = 2;
// Transfers with up to this many peers do not wait behind each other, however slow the wire.
constexpr int kPeersServedAtOnce = 8;
// GB/s that one block passes on round a ring, and that it sends while it receives as much. Both are a little less than
// was measured on an H100.
constexpr double kBlockSpeedInRing = 24;
constexpr double kBlockSpeedInTransfers = 20;

// What the rings of all ranks on one GPU may have of its L2 cache.
constexpr uint64_t kCacheForSlots = 32 * kMiB;

int blocksToFill(double wireSpeed, double blockSpeed) {
  return static_cast<int>(std::min<double>(std::ceil(wireSpeed / blockSpeed), kMaxChannels));
}

// Zero if it is unset.
int64_t chooseNetworkChunk(const Settings& settings) {
  const int64_t asked = settings.integer("NCCL_P2P_NET_CHUNKSIZE").value_or(0);
  if (asked == 0) return 0;
  const auto bytes = static_cast<int64_t>(roundDown(std::clamp<int64_t>(asked, kSlotUnit, 8 * kMiB), kSlotUnit));
  const std::string rounding = fmt::format(
      "NCCL_P2P_NET_CHUNKSIZE={} is not a multiple of 1 KiB from 1 KiB to 8 MiB, so {} is used.", asked, bytes);
  if (bytes != asked && isFirstMention(rounding)) logWarning(rounding);
  return bytes;
}

int64_t usualFifoBytes(const ClusterTopology& topology, int channels, const Settings& settings) {
  if (topology.usesNetwork()) return std::max(kLongFifoBytes, kSlots * chooseNetworkChunk(settings));
  if (!topology.isOnGpus()) return kShortFifoBytes;
  if (!topology.topologyOf(0).trivial || topology.sharesPcieLink()) return kLongFifoBytes;
  const uint64_t share = std::bit_floor(kCacheForSlots / channels / topology.ranks());
  return std::clamp(static_cast<int64_t>(share), kShortFifoBytes, kLongFifoBytes);
}

LinkFormat chooseLinkFormat(const Settings& settings, int64_t usual) {
  constexpr int64_t kUnit = kSlots * kSlotUnit;
  const int64_t asked = settings.integer("NCCL_BUFFSIZE").value_or(usual);
  const auto bytes = static_cast<int64_t>(roundDown(std::clamp<int64_t>(asked, kUnit, 64 * kMiB), kUnit));
  const std::string rounding =
      fmt::format("NCCL_BUFFSIZE={} is not a multiple of 8 KiB from 8 KiB to 64 MiB, so {} is used.", asked, bytes);
  if (bytes != asked && isFirstMention(rounding)) logWarning(rounding);
  const int64_t flagBits = std::clamp<int64_t>(*settings.integer("TUTTI_LL_FLAG_BITS"), 5, 32);
  return {static_cast<uint32_t>(bytes / kSlots), static_cast<uint32_t>((uint64_t{1} << flagBits) - 1)};
}

// There is an all-pairs link to every peer. Their slots are smaller for that, or they would crowd out the L2 cache.
LinkFormat allPairsFormatOf(LinkFormat format, Backend backend, int ranks) {
  if (ranks <= 2) return format;
  const size_t least = std::min<size_t>(format.slotBytes, (backend == Backend::host ? 16 : 8) * kKiB);
  format.slotBytes = std::max(roundDown(size_t{2} * format.slotBytes / ranks, kSlotUnit), least);
  return format;
}

Graph graphOfLinkGroup(int id) {
  const int row = id - link_groups::kFirstAlgorithm;
  return row >= 0 && row < std::ssize(algorithms()) ? algorithms()[row].graph : Graph::somePairs;
}

// The search lists a channel again where its wires have room for two, and the channels go round the orders anyway.
// Between nodes each round takes the other half of the double tree, so a repeat would give a NIC the same half twice.
size_t ordersWorthKeeping(const topo::Graph& graph) {
  const std::vector<topo::Channel>& all = graph.channels;
  const auto repeat = std::find(all.begin() + 1, all.end(), all[0]);
  const auto count = static_cast<size_t>(repeat - all.begin());
  const bool hasHalves = graph.shape == topo::Shape::tree && all[0].entry >= 0;
  const auto isRepeat = [&](const topo::Channel& each) { return std::find(all.begin(), repeat, each) != repeat; };
  const bool restRepeats = hasHalves ? std::all_of(repeat, all.end(), isRepeat)
                                     : all.size() % count == 0 && std::equal(repeat, all.end(), all.begin());
  return restRepeats ? count : all.size();
}

}  // namespace

Routing::Routing(const ClusterTopology& topology, const Settings& settings)
    : topology_(topology),
      channels_(chooseChannels()),
      blocksForTransfers_(chooseBlocksForTransfers()),
      networkPath_(findNetworkPath()),
      graphs_(layOut(settings)),
      format_(chooseLinkFormat(settings, usualFifoBytes(topology, channels_, settings))),
      networkSliceBytes_(format_.slotBytes),
      mayCrossRails_(settings.integer("NCCL_CROSS_NIC") != 0),
      mayRelay_(topology.networkIsRdma() && !settings.enabled("NCCL_PXN_DISABLE") &&
                settings.integer("NCCL_P2P_PXN_LEVEL") >= (mayCrossRails_ ? 2 : 1)) {
  if (const size_t chunk = topology.usesNetwork() ? chooseNetworkChunk(settings) : 0; chunk != 0)
    networkSliceBytes_ = std::min(chunk, networkSliceBytes_);
}

LinkGroup Routing::linkGroup(int id) const {
  if (id == link_groups::kAllPairs)
    return {id, allPairsFormatOf(format_, topology_.backend(), topology_.ranks()), kAllPairsProtocols};
  const bool isTransfers = id == link_groups::kSendRecv || id == link_groups::kCollectiveTransfers;
  // The host runs all Sends and Recvs of a group at once, since a peer may take part in one only after another has
  // ended.
  const bool takeTurns = id == link_groups::kCollectiveTransfers || topology_.backend() == Backend::cuda;
  return {id, format_, kAllProtocols, isTransfers, isTransfers && takeTurns};
}

// The fewest that fill the wires, since the other multiprocessors belong to the user. All searched rings are used
// equally often, and between nodes twice where that can be: once for each half of the double tree.
int Routing::chooseChannels() const {
  const bool hasSlowWire = topology_.usesNetwork() || topology_.sharesPcieLink();
  int usual = hasSlowWire ? kFewestGpuChannels : kChannelsInOneGpu;
  if (!topology_.isOnGpus()) usual = kChannelsOnTheHost;
  if (!topology_.topologyOf(0).trivial) {
    const bool hasNodes = topology_.topologies().size() > 1;
    size_t rings = 1;
    double speed = std::numeric_limits<double>::infinity();
    for (const auto& node : topology_.topologies()) {
      rings = std::max(rings, node->ring.channels.size());
      speed = std::min(speed, node->ring.bandwidth(hasNodes));
    }
    const int enough = std::max(blocksToFill(speed, kBlockSpeedInRing), kFewestGpuChannels);
    usual = static_cast<int>(roundUp(enough, hasNodes ? 2 * rings : rings));
    if (usual > kChannelsInOneGpu) usual = static_cast<int>(std::max(roundDown(kChannelsInOneGpu, rings), rings));
  }
  return std::min(topology_.peerTable().channelBounds.applyTo(usual), topology_.peerTable().channelsThatFit());
}

// A block moves less when it both sends and receives, and the peers should have equal shares. Only those blocks are
// launched that a group's transfers use.
int Routing::chooseBlocksForTransfers() const {
  const ChannelBounds& bounds = topology_.peerTable().channelBounds;
  const int peers = topology_.ranks() - 1;
  int wanted = topology_.isOnGpus() ? std::min(peers, kPeersServedAtOnce) : 1;
  if (!topology_.topologyOf(0).trivial && !topology_.usesNetwork()) {
    const int enough = blocksToFill(topology_.topologyOf(0).ring.bandwidth(), kBlockSpeedInTransfers);
    if (enough > peers && peers > 0) wanted = std::min(static_cast<int>(roundUp(enough, peers)), kChannelsInOneGpu);
  }
  if (topology_.usesNetwork()) wanted = std::max(wanted, bounds.perNetworkPeer);
  wanted = std::min(std::max(channels_, std::min(wanted, bounds.most)), bounds.mostForTransfers);
  return std::min(std::max(wanted, bounds.leastForTransfers), topology_.peerTable().channelsThatFit());
}

PeerPath Routing::pathOfSpeed(double speed, bool crossesNetwork) const {
  const ChannelBounds& bounds = topology_.peerTable().channelBounds;
  int channels =
      topology_.isOnGpus() ? std::max(blocksToFill(speed, kBlockSpeedInTransfers), kFewestChannelsToAPeer) : 1;
  channels = std::max(channels, static_cast<int>(divideUp(bounds.leastForTransfers, queues())));
  if (crossesNetwork && bounds.perNetworkPeer > 0) channels = bounds.perNetworkPeer;
  return {crossesNetwork, std::min(channels, blocksForTransfers_), speed};
}

// It is one for the whole job, that of the slowest NIC which a rank has nearest, since links that share slots need
// equal numbers of channels.
PeerPath Routing::findNetworkPath() const {
  double speed = std::numeric_limits<double>::infinity();
  for (const auto& node : topology_.topologies()) {
    for (const topo::NodeTopology::Rank& rank : node->ranks) {
      if (!rank.nearestNics.empty()) speed = std::min(speed, rank.nics[rank.nearestNics[0]].bandwidth);
    }
  }
  const bool isNominal = topology_.topologyOf(0).trivial && !topology_.networkIsRdma();
  return pathOfSpeed(isNominal || std::isinf(speed) ? kLoopbackTcpSpeed : speed, true);
}

PeerPath Routing::pathBetween(int a, int b) const {
  const Transport transport = topology_.transport(a, b);
  if (transport == Transport::network) return networkPath_;
  const topo::NodeTopology& node = topology_.topologyOf(a);
  const auto speedOf = [&](int from, int to) {
    return node.ranks[topology_.localRank(from)].peers[topology_.localRank(to)].bandwidth;
  };
  const double speed = node.trivial ? std::numeric_limits<double>::infinity() : std::min(speedOf(a, b), speedOf(b, a));
  const bool isOverPcie = transport == Transport::shm && topology_.backend() == Backend::cuda;
  return pathOfSpeed(isOverPcie ? std::min(speed, kPcieSpeed) : speed, false);
}

PeerPath Routing::slowestPath() const {
  if (topology_.usesNetwork()) return networkPath_;
  PeerPath slowest = pathOfSpeed(std::numeric_limits<double>::infinity(), false);
  for (int peer = 1; peer < topology_.ranks(); ++peer) {
    if (const PeerPath path = pathBetween(0, peer); path.speed < slowest.speed) slowest = path;
  }
  return slowest;
}

// A ring that enters a node by one NIC and leaves by another runs backward through every second node, so that it
// enters on the rail by which it left the node before. All of a node's rings turn, which keeps the links' loads.
bool Routing::reversesRings(size_t node) const {
  return node % 2 == 1 &&
         std::ranges::any_of(topology_.topologies()[node]->ring.channels,
                             [](const topo::Channel& channel) { return channel.entry != channel.exit; });
}

// A node that found fewer channels than another uses its own again from the first.
std::vector<Nodes> Routing::arrange(topo::Graph topo::NodeTopology::*graph) const {
  const Nodes& nodes = topology_.peerTable().nodes;
  size_t count = 1;
  for (const auto& node : topology_.topologies()) count = std::max(count, ordersWorthKeeping(*node.*graph));
  std::vector<Nodes> orders(std::min<size_t>(count, channels_), nodes);
  for (size_t index = 0; index < orders.size(); ++index) {
    for (size_t node = 0; node < nodes.size(); ++node) {
      const std::vector<topo::Channel>& channels = (*topology_.topologies()[node].*graph).channels;
      std::ranges::transform(channels[index % channels.size()].order, orders[index][node].begin(),
                             [&](int local) { return nodes[node][local]; });
      if (graph == &topo::NodeTopology::ring && reversesRings(node)) std::ranges::reverse(orders[index][node]);
    }
  }
  return orders;
}

ChannelGraphs Routing::layOut(const Settings& settings) const {
  const int ranks = topology_.ranks();
  const std::optional<int64_t> treeNodes = settings.integer("TUTTI_TREE_NODES");
  const bool sharesNodes = ranks > std::ssize(topology_.peerTable().nodes);
  // Ranks that reach each other only by the network are as good as on nodes of their own.
  if (sharesNodes && !topology_.usesMappedLinks() && topology_.topologyOf(0).trivial && !treeNodes)
    return ChannelGraphs(evenNodes(ranks, ranks));
  const auto pretended = static_cast<int>(std::clamp<int64_t>(treeNodes.value_or(0), 0, ranks));
  return {arrange(&topo::NodeTopology::ring),
          pretended > 0 ? std::vector<Nodes>{evenNodes(ranks, pretended)} : arrange(&topo::NodeTopology::tree)};
}

int Routing::nicFor(int rank, const LinkKey& key, int channel) const {
  const topo::NodeTopology& node = topology_.topologyOf(rank);
  const int local = topology_.localRank(rank);
  if (const Graph graph = graphOfLinkGroup(key.group);
      !node.trivial && (graph == Graph::ring || graph == Graph::tree)) {
    const std::vector<topo::Channel>& found = (graph == Graph::ring ? node.ring : node.tree).channels;
    const topo::Channel& searched = found[graphs_.orderIndex(graph, channel) % found.size()];
    const bool exits = graph == Graph::ring && key.sends != reversesRings(topology_.nodeOf(rank));
    const bool facesNic = local == (exits ? searched.order.back() : searched.order.front());
    const int nic = exits ? searched.exit : searched.entry;
    if (facesNic && nic >= 0 && node.ranks[local].nics[nic].type != topo::PathType::dis) return nic;
  }
  // Both ends reckon from the sender, so they choose NICs of the same index, which are usually on the same rail.
  const std::vector<int>& nearest = node.ranks[local].nearestNics;
  return nearest.empty() ? 0 : nearest[((key.sends ? rank : key.peer) + channel) % nearest.size()];
}

// A rank of the same node that has GPUDirect RDMA with these NICs, and whose GPU `rank` can write to over NVLink.
std::optional<int> Routing::findRelay(int rank, const std::vector<int>& nics) const {
  for (const int other : topology_.peerTable().nodes[topology_.nodeOf(rank)]) {
    const topo::NodeTopology::Rank& candidate = topology_.topologyOf(other).ranks[topology_.localRank(other)];
    const auto isOwn = [&](int nic) {
      return candidate.nics[nic].direct && std::ranges::count(candidate.nearestNics, nic) != 0;
    };
    if (std::ranges::all_of(nics, isOwn) && topology_.pathBetween(rank, other) == topo::PathType::nvl &&
        topology_.transport(rank, other) <= Transport::p2pIpc)
      return other;
  }
  return std::nullopt;
}

// A NIC's rail is its index. The receiver always takes its nearest NIC, so the sender decides alone.
void Routing::keepOnReceiversRail(LinkRoute& route, int rank, const LinkKey& key, ChannelSet channels) const {
  const auto& reaches = topology_.topologyOf(rank).ranks[topology_.localRank(rank)].nics;
  std::vector<int> rails;
  for (const int channel : channels.list()) rails.push_back(nicFor(key.peer, {key.group, rank, false}, channel));
  const auto isOpen = [&](int nic) { return nic < std::ssize(reaches) && reaches[nic].type != topo::PathType::dis; };
  if (rails == route.nics || !std::ranges::all_of(rails, isOpen)) return;
  if (!mayCrossRails_) route.nics = rails;
  if (mayRelay_) route.relay = findRelay(rank, rails);
  if (route.relay) route.nicsOfRelay = rails;
}

LinkRoute Routing::route(int rank, const LinkKey& key, ChannelSet channels) const {
  LinkRoute route{topology_.transport(rank, key.peer)};
  if (route.transport != Transport::network) return route;
  const int ranks = topology_.ranks();
  route.pool = queueOfRound(key.sends ? roundOf(rank, key.peer, ranks) : roundOf(key.peer, rank, ranks));
  const topo::NodeTopology& node = topology_.topologyOf(rank);
  const auto& reaches = node.ranks[topology_.localRank(rank)].nics;
  for (const int channel : channels.list()) route.nics.push_back(nicFor(rank, key, channel));
  if (const Graph graph = graphOfLinkGroup(key.group); key.sends && graph != Graph::ring && graph != Graph::tree)
    keepOnReceiversRail(route, rank, key, channels);
  route.allowsGpuDirect = node.trivial || std::ranges::all_of(route.nics, [&](int nic) {
                            return nic < std::ssize(reaches) && reaches[nic].direct;
                          });
  return route;
}

}  // namespace tutti
