#include "plan/cluster_topology.h"

#include <algorithm>

#include <numeric>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "exec/work.h"

namespace tutti {
namespace {

using topo::NodeTopology;
using topo::PathType;

// Where there is no topology to go by.
constexpr int kChannelsInOneGpu = 32;
constexpr int kChannelsOnTheHost = 2;
// A channel keeps only a FIFO's worth in flight, so even one slow link needs a few.
constexpr int kFewestGpuChannels = 8;

// Direct needs a link to and from every peer, which beyond this takes more memory than it is worth.
constexpr int kMostRanksForDirect = 16;
// Over a network each of those links is also a connection to poll.
constexpr int kMostRanksForDirectOverNetwork = 8;

int ringsOf(const NodeTopology& topology) { return static_cast<int>(topology.ring.channels.size()); }

}  // namespace

ClusterTopology::ClusterTopology(PeerTable peerTable, std::vector<std::shared_ptr<const NodeTopology>> topologies,
                                 bool networkIsRdma, const Settings& settings)
    : peerTable_(std::move(peerTable)),
      topologies_(std::move(topologies)),
      seats_(seatsOf(peerTable_)),
      distinctNodes_(findDistinctNodes()),
      usesNetwork_(peerTable_.nodes.size() > 1 || anyPairInANodeUsesNetwork(true)),
      networkIsRdma_(networkIsRdma),
      channels_(chooseChannels()),
      layout_(layOut(settings)),
      costs_(costModel(networkIsRdma)),
      ll128Hazard_(findLl128Hazard()),
      directDrawback_(findDirectDrawback()),
      allowsZeroCopy_(!settings.enabled("NCCL_P2P_DIRECT_DISABLE") && isAllMapped()),
      isOneAddressSpace_(std::ranges::all_of(peerTable_.peers, [&](const PeerInfo& peer) {
        return peer.sharesProcess(peerTable_.peers[0]) && peer.device.uuid == peerTable_.peers[0].device.uuid;
      })) {}

std::vector<ClusterTopology::Seat> ClusterTopology::seatsOf(const PeerTable& peerTable) {
  std::vector<Seat> seats(peerTable.peers.size());
  for (int node = 0; node < std::ssize(peerTable.nodes); ++node) {
    for (int local = 0; local < std::ssize(peerTable.nodes[node]); ++local)
      seats[peerTable.nodes[node][local]] = {node, local};
  }
  return seats;
}

std::vector<int> ClusterTopology::findDistinctNodes() const {
  std::vector<int> nodes;
  std::set<const NodeTopology*> seen;
  for (int node = 0; node < std::ssize(topologies_); ++node) {
    if (seen.insert(topologies_[node].get()).second) nodes.push_back(node);
  }
  return nodes;
}

Transport ClusterTopology::transport(int a, int b) const {
  if (seats_[a].node != seats_[b].node) return Transport::network;
  const auto allows = [&](int from, int to) {
    return topologyOf(from).ranks[localRank(from)].peers[localRank(to)].direct;
  };
  return transportInNode(peerTable_.peers[a], peerTable_.peers[b], allows(a, b) && allows(b, a));
}

bool ClusterTopology::anyPairInANodeUsesNetwork(bool uses) const {
  for (const int index : distinctNodes_) {
    const std::vector<int>& node = peerTable_.nodes[index];
    for (const int a : node) {
      if (std::ranges::any_of(node, [&](int b) { return a != b && (transport(a, b) == Transport::network) == uses; }))
        return true;
    }
  }
  return false;
}

// Each searched channel is used at least twice, and all equally often: once for each half of the double tree.
int ClusterTopology::chooseChannels() const {
  int usual = !isOnGpus() ? kChannelsOnTheHost : usesNetwork_ ? kFewestGpuChannels : kChannelsInOneGpu;
  if (!topologies_[0]->trivial) {
    int rings = 1;
    for (const auto& topology : topologies_) rings = std::max(rings, ringsOf(*topology));
    usual = static_cast<int>(roundUp(kFewestGpuChannels, 2 * rings));
    if (usual > kChannelsInOneGpu) usual = rings;
  }
  return std::min(peerTable_.channelBounds.applyTo(usual), peerTable_.channelsThatFit());
}

// A ring that enters a node by one NIC and leaves by another runs backward through every second node, so that it
// enters on the rail by which it left the node before. All of a node's rings turn, which keeps the links' loads.
bool ClusterTopology::reversesRings(size_t node) const {
  return node % 2 == 1 && std::ranges::any_of(topologies_[node]->ring.channels, [](const topo::Channel& channel) {
           return channel.entry != channel.exit;
         });
}

// A node that found fewer channels than another uses its own again from the first.
std::vector<Nodes> ClusterTopology::arrange(topo::Graph NodeTopology::*graph) const {
  size_t count = 1;
  for (const auto& topology : topologies_) count = std::max(count, (*topology.*graph).channels.size());
  std::vector<Nodes> arrangements(std::min<size_t>(count, channels_), peerTable_.nodes);
  for (size_t index = 0; index < arrangements.size(); ++index) {
    for (size_t node = 0; node < topologies_.size(); ++node) {
      const std::vector<topo::Channel>& channels = (*topologies_[node].*graph).channels;
      std::ranges::transform(channels[index % channels.size()].order, arrangements[index][node].begin(),
                             [&](int local) { return peerTable_.nodes[node][local]; });
      if (graph == &NodeTopology::ring && reversesRings(node)) std::ranges::reverse(arrangements[index][node]);
    }
  }
  return arrangements;
}

ChannelGraphs ClusterTopology::layOut(const Settings& settings) const {
  const int ranks = static_cast<int>(seats_.size());
  const bool allOverNetwork = usesNetwork_ && ranks > std::ssize(peerTable_.nodes) && !anyPairInANodeUsesNetwork(false);
  // Ranks that reach each other only by the network are as good as on nodes of their own.
  if (allOverNetwork && topologies_[0]->trivial && !settings.integer("TUTTI_TREE_NODES"))
    return ChannelGraphs(evenNodes(ranks, ranks));
  const auto pretended =
      static_cast<int>(std::clamp<int64_t>(settings.integer("TUTTI_TREE_NODES").value_or(0), 0, ranks));
  return {arrange(&NodeTopology::ring),
          pretended > 0 ? std::vector<Nodes>{evenNodes(ranks, pretended)} : arrange(&NodeTopology::tree)};
}

CostModel ClusterTopology::costModel(bool networkIsRdma) const {
  const PathCost ring = pathCost(&NodeTopology::ring, networkIsRdma);
  const PathCost tree = pathCost(&NodeTopology::tree, networkIsRdma);
  if (!isOnGpus()) return {kHostExecutor, kHostExecutor, kUnlimited, ring, tree};
  size_t sharers = 1;
  for (const auto& topology : topologies_) sharers = std::max(sharers, topology->trivial ? topology->ranks.size() : 1);
  return {kGpuExecutor, kGpuDirectExecutor, kGpuMemorySpeed / static_cast<double>(sharers), ring, tree};
}

// The job goes at the pace of its slowest node.
PathCost ClusterTopology::pathCost(topo::Graph NodeTopology::*graph, bool networkIsRdma) const {
  PathCost cost;
  PathType worst = PathType::loc;
  double nicLatency = 0;
  for (const auto& topology : topologies_) {
    const topo::Graph& found = *topology.*graph;
    worst = std::max(worst, found.typeIntra);
    nicLatency = std::max(nicLatency, found.latencyInter);
    if (!topology->trivial) {
      const double each = peerTable_.nodes.size() > 1 ? std::min(found.speedIntra, found.speedInter) : found.speedIntra;
      cost.speed = std::min(cost.speed, each * static_cast<double>(found.channels.size()));
      cost.width = std::max(cost.width, static_cast<int>(found.channels.size()));
    } else if (usesNetwork_) {
      cost.speed = std::min(cost.speed, networkIsRdma ? found.bandwidth() : kLoopbackTcpSpeed);
    }
  }
  if (worst != PathType::loc) cost.wireInNode = worst <= PathType::nvb ? kWireOfNvlink : kWireOfPcie;
  const double hopInNode = (isOnGpus() ? kGpuExecutor : kHostExecutor).hop.back() + cost.wireInNode.back();
  cost.hopBetweenNodes = usesNetwork_ ? nicLatency + (networkIsRdma ? kHopOverRdma : kHopOverTcp) : hopInNode;
  return cost;
}

// A 128-byte store arrives whole within a GPU and over NVLink. A network announces its lines by a counter.
std::string ClusterTopology::findLl128Hazard() const {
  if (!isOnGpus()) return {};
  for (const int index : distinctNodes_) {
    const std::vector<int>& node = peerTable_.nodes[index];
    const NodeTopology& topology = topologyOf(node[0]);
    for (size_t a = 0; a < node.size(); ++a) {
      for (size_t b = a + 1; b < node.size(); ++b) {
        const Transport between = transport(node[a], node[b]);
        const PathType path = topology.ranks[a].peers[b].type;
        if (between == Transport::network) continue;
        if (path > PathType::nvl || between == Transport::shm) {
          return fmt::format("ranks {} and {} are joined by {}, where a 128-byte store may arrive in pieces", node[a],
                             node[b], path > PathType::nvl ? fmt::format("PCIe ({})", nameOf(path)) : "host memory");
        }
        if (topology.ranks[a].sm != topology.ranks[b].sm)
          return fmt::format("the GPUs of ranks {} and {} differ", node[a], node[b]);
      }
    }
  }
  return {};
}

std::string ClusterTopology::directObstacle(Protocol protocol) const {
  if (peerTable_.peers[0].device.backend == Backend::cuda && layout_.ranks() > kMaxAllPairsRanksOnGpus)
    return fmt::format("on GPUs Direct serves at most {} ranks", kMaxAllPairsRanksOnGpus);
  return usesNetwork_ && protocol != Protocol::simple ? "over a network Direct has only Simple" : "";
}

std::string ClusterTopology::findDirectDrawback() const {
  // Where ranks share a node's memory, a ring crosses the network once for all of them, and Direct once for each.
  if (usesNetwork_ &&
      (isOnGpus() || layout_.ranks() > kMostRanksForDirectOverNetwork || anyPairInANodeUsesNetwork(false)))
    return "some ranks are joined only by a network";
  if (layout_.ranks() > kMostRanksForDirect)
    return fmt::format("beyond {} ranks, links between all pairs take too much memory", kMostRanksForDirect);
  for (int a = 0; a < layout_.ranks() && isOnGpus(); ++a) {
    for (int b = a + 1; b < layout_.ranks(); ++b) {
      const PathType path = topologyOf(a).ranks[a].peers[b].type;
      if (path > PathType::nvl) return fmt::format("no NVLink joins ranks {} and {} ({})", a, b, nameOf(path));
      if (!topologies_[0]->standIns && transport(a, b) == Transport::shm)
        return fmt::format("ranks {} and {} are joined by host memory", a, b);
    }
  }
  return {};
}

// Whether every rank can map the kind of memory that the others' buffers are in, and may.
bool ClusterTopology::isAllMapped() const {
  if (usesNetwork_ || std::ranges::any_of(peerTable_.peers, &PeerInfo::p2pDisabled)) return false;
  for (int a = 0; a < layout_.ranks() && peerTable_.peers[0].device.backend == Backend::cuda; ++a) {
    for (int b = a + 1; b < layout_.ranks(); ++b) {
      if (transport(a, b) == Transport::shm) return false;
    }
  }
  return true;
}

std::string ClusterTopology::describe() const {
  const std::array transportNames = {"P2P", "P2P/IPC", "SHM", networkIsRdma_ ? "RDMA" : "TCP"};
  const std::vector<int> ring = layout_.ring(0);
  std::set<std::string> links;
  std::set<std::string> gpus;
  for (size_t place = 0; place < ring.size(); ++place) {
    links.insert(transportNames[static_cast<int>(transport(ring[place], ring[(place + 1) % ring.size()]))]);
    const PeerInfo& peer = peerTable_.peers[ring[place]];
    if (peer.device.backend == Backend::cuda) gpus.insert(peer.hostId + peer.device.uuid);
  }
  const bool isOneProcess = std::ranges::all_of(
      peerTable_.peers, [&](const PeerInfo& peer) { return peer.sharesProcess(peerTable_.peers[0]); });
  std::string text = fmt::format(
      "{}, {}, {}, {}", counted(ring.size(), "rank"), counted(peerTable_.nodes.size(), "node"),
      gpus.empty() ? "host" : counted(gpus.size(), "GPU"), isOneProcess ? "one process" : "several processes");
  for (const std::string& link : links) text += ", " + link;
  if (!topologies_[0]->trivial) text += fmt::format(", {} paths", nameOf(topologies_[0]->ring.typeIntra));
  return text + (allowsZeroCopy_ ? ", zero copy, " : ", ") + counted(channels_, "channel");
}

int ClusterTopology::nicFor(int rank, const LinkKey& key, int channel) const {
  const NodeTopology& topology = topologyOf(rank);
  if (!topology.trivial && (key.traffic == Traffic::ring || key.traffic == Traffic::tree)) {
    const bool isRing = key.traffic == Traffic::ring;
    const std::vector<topo::Channel>& found = (isRing ? topology.ring : topology.tree).channels;
    const topo::Channel& searched =
        found[layout_.arrangement(isRing ? Algorithm::ring : Algorithm::tree, channel) % found.size()];
    const bool exits = isRing && key.sends != reversesRings(seats_[rank].node);
    const bool facesNic = localRank(rank) == (exits ? searched.order.back() : searched.order.front());
    if (facesNic && searched.entry >= 0) return exits ? searched.exit : searched.entry;
  }
  // Both ends reckon from the sender, so they choose NICs of the same index, which are usually on the same rail.
  const std::vector<int>& nearest = topology.ranks[localRank(rank)].nearestNics;
  return nearest.empty() ? 0 : nearest[((key.sends ? rank : key.peer) + channel) % nearest.size()];
}

LinkRoute ClusterTopology::route(int rank, const LinkKey& key, ChannelSet channels) const {
  LinkRoute route{transport(rank, key.peer)};
  if (route.transport != Transport::network) return route;
  const NodeTopology& topology = topologyOf(rank);
  const std::vector<NodeTopology::Reach>& reaches = topology.ranks[localRank(rank)].nics;
  for (const int channel : channels.list()) route.nics.push_back(nicFor(rank, key, channel));
  route.allowsGpuDirect = topology.trivial || std::ranges::all_of(route.nics, [&](int nic) {
                            return nic < std::ssize(reaches) && reaches[nic].direct;
                          });
  return route;
}

Placement ClusterTopology::placement(int rank) const {
  const NodeTopology& topology = topologyOf(rank);
  if (topology.standIns) return {};
  return {topology.ranks[localRank(rank)].numa, topology.ranks[localRank(rank)].cores};
}

}  // namespace tutti
