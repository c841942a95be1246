#include "plan/routing.h"

#include <algorithm>

#include "base/log.h"

namespace tutti {
namespace {

// Where there is no topology to go by.
constexpr int kChannelsInOneGpu = 32;
constexpr int kChannelsOnTheHost = 2;
// A channel keeps only a FIFO's worth in flight, so even one slow link needs a few.
constexpr int kFewestGpuChannels = 8;

LinkFormat chooseLinkFormat(const Settings& settings, bool usesNetwork) {
  constexpr int64_t kUnit = kSlots * kSlotUnit;
  const int64_t asked =
      settings.integer("NCCL_BUFFSIZE").value_or(usesNetwork ? kUsualNetworkFifoBytes : kUsualFifoBytes);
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

}  // namespace

Routing::Routing(const ClusterTopology& topology, const Settings& settings)
    : topology_(topology),
      channels_(chooseChannels()),
      graphs_(layOut(settings)),
      format_(chooseLinkFormat(settings, topology.usesNetwork())) {}

LinkGroup Routing::linkGroup(int id) const {
  if (id == link_groups::kAllPairs)
    return {id, allPairsFormatOf(format_, topology_.backend(), topology_.ranks()), kAllPairsProtocols};
  const bool isTransfers = id == link_groups::kSendRecv || id == link_groups::kCollectiveTransfers;
  // The host runs all Sends and Recvs of a group at once, since a peer may take part in one only after another has
  // ended.
  const bool takeTurns = id == link_groups::kCollectiveTransfers || topology_.backend() == Backend::cuda;
  return {id, format_, kAllProtocols, isTransfers, isTransfers && takeTurns};
}

// Each searched channel is used at least twice, and all equally often: once for each half of the double tree.
int Routing::chooseChannels() const {
  int usual = topology_.usesNetwork() ? kFewestGpuChannels : kChannelsInOneGpu;
  if (!topology_.isOnGpus()) usual = kChannelsOnTheHost;
  if (!topology_.topologyOf(0).trivial) {
    size_t rings = 1;
    for (const auto& node : topology_.topologies()) rings = std::max(rings, node->ring.channels.size());
    usual = static_cast<int>(roundUp(kFewestGpuChannels, 2 * rings));
    if (usual > kChannelsInOneGpu) usual = static_cast<int>(rings);
  }
  return std::min(topology_.peerTable().channelBounds.applyTo(usual), topology_.peerTable().channelsThatFit());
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
  for (const auto& node : topology_.topologies()) count = std::max(count, (*node.*graph).channels.size());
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

LinkRoute Routing::route(int rank, const LinkKey& key, ChannelSet channels) const {
  LinkRoute route{topology_.transport(rank, key.peer)};
  if (route.transport != Transport::network) return route;
  const topo::NodeTopology& node = topology_.topologyOf(rank);
  const auto& reaches = node.ranks[topology_.localRank(rank)].nics;
  for (const int channel : channels.list()) route.nics.push_back(nicFor(rank, key, channel));
  route.allowsGpuDirect = node.trivial || std::ranges::all_of(route.nics, [&](int nic) {
                            return nic < std::ssize(reaches) && reaches[nic].direct;
                          });
  return route;
}

}  // namespace tutti
