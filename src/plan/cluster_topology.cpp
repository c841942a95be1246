#include "plan/cluster_topology.h"

#include <algorithm>

#include <numeric>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "exec/work.h"

namespace tutti {
namespace {

using topo::NodeSurvey;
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

int ringsOf(const NodeSurvey& survey) { return static_cast<int>(survey.ring.channels.size()); }

}  // namespace

JobMap::JobMap(Roster roster, std::vector<std::shared_ptr<const NodeSurvey>> surveys, bool networkIsRdma,
               const Settings& settings)
    : roster_(std::move(roster)),
      surveys_(std::move(surveys)),
      seats_(seatsOf(roster_)),
      distinctNodes_(findDistinctNodes()),
      usesNetwork_(roster_.nodes.size() > 1 || anyPairInANodeUsesNetwork(true)),
      networkIsRdma_(networkIsRdma),
      channels_(chooseChannels()),
      layout_(layOut(settings)),
      costs_(costModel(networkIsRdma)),
      ll128Hazard_(findLl128Hazard()),
      directDrawback_(findDirectDrawback()),
      allowsZeroCopy_(!settings.enabled("NCCL_P2P_DIRECT_DISABLE") && isAllMapped()),
      isOneAddressSpace_(std::ranges::all_of(roster_.sites, [&](const Site& site) {
        return site.sharesProcess(roster_.sites[0]) && site.device.uuid == roster_.sites[0].device.uuid;
      })) {}

std::vector<JobMap::Seat> JobMap::seatsOf(const Roster& roster) {
  std::vector<Seat> seats(roster.sites.size());
  for (int node = 0; node < std::ssize(roster.nodes); ++node) {
    for (int local = 0; local < std::ssize(roster.nodes[node]); ++local)
      seats[roster.nodes[node][local]] = {node, local};
  }
  return seats;
}

std::vector<int> JobMap::findDistinctNodes() const {
  std::vector<int> nodes;
  std::set<const NodeSurvey*> seen;
  for (int node = 0; node < std::ssize(surveys_); ++node) {
    if (seen.insert(surveys_[node].get()).second) nodes.push_back(node);
  }
  return nodes;
}

Transport JobMap::transport(int a, int b) const {
  if (seats_[a].node != seats_[b].node) return Transport::network;
  const auto allows = [&](int from, int to) {
    return surveyOf(from).ranks[localRank(from)].peers[localRank(to)].direct;
  };
  return transportInNode(roster_.sites[a], roster_.sites[b], allows(a, b) && allows(b, a));
}

bool JobMap::anyPairInANodeUsesNetwork(bool uses) const {
  for (const int index : distinctNodes_) {
    const std::vector<int>& node = roster_.nodes[index];
    for (const int a : node) {
      if (std::ranges::any_of(node, [&](int b) { return a != b && (transport(a, b) == Transport::network) == uses; }))
        return true;
    }
  }
  return false;
}

// Each searched channel is used at least twice, and all equally often: once for each half of the double tree.
int JobMap::chooseChannels() const {
  int usual = !isOnGpus() ? kChannelsOnTheHost : usesNetwork_ ? kFewestGpuChannels : kChannelsInOneGpu;
  if (!surveys_[0]->trivial) {
    int rings = 1;
    for (const auto& survey : surveys_) rings = std::max(rings, ringsOf(*survey));
    usual = static_cast<int>(roundUp(kFewestGpuChannels, 2 * rings));
    if (usual > kChannelsInOneGpu) usual = rings;
  }
  return std::min(roster_.channelBounds.applyTo(usual), roster_.channelsThatFit());
}

// A ring that enters a node by one NIC and leaves by another runs backward through every second node, so that it
// enters on the rail by which it left the node before. All of a node's rings turn, which keeps the links' loads.
bool JobMap::reversesRings(size_t node) const {
  return node % 2 == 1 && std::ranges::any_of(surveys_[node]->ring.channels, [](const topo::Channel& channel) {
           return channel.entry != channel.exit;
         });
}

// A node that found fewer channels than another uses its own again from the first.
std::vector<Nodes> JobMap::arrange(topo::Graph NodeSurvey::*graph) const {
  size_t count = 1;
  for (const auto& survey : surveys_) count = std::max(count, (*survey.*graph).channels.size());
  std::vector<Nodes> arrangements(std::min<size_t>(count, channels_), roster_.nodes);
  for (size_t index = 0; index < arrangements.size(); ++index) {
    for (size_t node = 0; node < surveys_.size(); ++node) {
      const std::vector<topo::Channel>& channels = (*surveys_[node].*graph).channels;
      std::ranges::transform(channels[index % channels.size()].order, arrangements[index][node].begin(),
                             [&](int local) { return roster_.nodes[node][local]; });
      if (graph == &NodeSurvey::ring && reversesRings(node)) std::ranges::reverse(arrangements[index][node]);
    }
  }
  return arrangements;
}

Layout JobMap::layOut(const Settings& settings) const {
  const int ranks = static_cast<int>(seats_.size());
  const bool allOverNetwork = usesNetwork_ && ranks > std::ssize(roster_.nodes) && !anyPairInANodeUsesNetwork(false);
  // Ranks that reach each other only by the network are as good as on nodes of their own.
  if (allOverNetwork && surveys_[0]->trivial && !settings.integer("TUTTI_TREE_NODES"))
    return Layout(evenNodes(ranks, ranks));
  const auto pretended =
      static_cast<int>(std::clamp<int64_t>(settings.integer("TUTTI_TREE_NODES").value_or(0), 0, ranks));
  return {arrange(&NodeSurvey::ring),
          pretended > 0 ? std::vector<Nodes>{evenNodes(ranks, pretended)} : arrange(&NodeSurvey::tree)};
}

CostModel JobMap::costModel(bool networkIsRdma) const {
  const PathCost ring = pathCost(&NodeSurvey::ring, networkIsRdma);
  const PathCost tree = pathCost(&NodeSurvey::tree, networkIsRdma);
  if (!isOnGpus()) return {kHostExecutor, kHostExecutor, kUnlimited, ring, tree};
  size_t sharers = 1;
  for (const auto& survey : surveys_) sharers = std::max(sharers, survey->trivial ? survey->ranks.size() : 1);
  return {kGpuExecutor, kGpuDirectExecutor, kGpuMemorySpeed / static_cast<double>(sharers), ring, tree};
}

// The job goes at the pace of its slowest node.
PathCost JobMap::pathCost(topo::Graph NodeSurvey::*graph, bool networkIsRdma) const {
  PathCost cost;
  PathType worst = PathType::loc;
  double nicLatency = 0;
  for (const auto& survey : surveys_) {
    const topo::Graph& found = *survey.*graph;
    worst = std::max(worst, found.typeIntra);
    nicLatency = std::max(nicLatency, found.latencyInter);
    if (!survey->trivial) {
      const double each = roster_.nodes.size() > 1 ? std::min(found.speedIntra, found.speedInter) : found.speedIntra;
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
std::string JobMap::findLl128Hazard() const {
  if (!isOnGpus()) return {};
  for (const int index : distinctNodes_) {
    const std::vector<int>& node = roster_.nodes[index];
    const NodeSurvey& survey = surveyOf(node[0]);
    for (size_t a = 0; a < node.size(); ++a) {
      for (size_t b = a + 1; b < node.size(); ++b) {
        const Transport between = transport(node[a], node[b]);
        const PathType path = survey.ranks[a].peers[b].type;
        if (between == Transport::network) continue;
        if (path > PathType::nvl || between == Transport::shm) {
          return fmt::format("ranks {} and {} are joined by {}, where a 128-byte store may arrive in pieces", node[a],
                             node[b], path > PathType::nvl ? fmt::format("PCIe ({})", nameOf(path)) : "host memory");
        }
        if (survey.ranks[a].sm != survey.ranks[b].sm)
          return fmt::format("the GPUs of ranks {} and {} differ", node[a], node[b]);
      }
    }
  }
  return {};
}

std::string JobMap::directObstacle(Protocol protocol) const {
  if (roster_.sites[0].device.backend == Backend::cuda && layout_.ranks() > kMaxDirectRanksOnGpus)
    return fmt::format("on GPUs Direct serves at most {} ranks", kMaxDirectRanksOnGpus);
  return usesNetwork_ && protocol != Protocol::simple ? "over a network Direct has only Simple" : "";
}

std::string JobMap::findDirectDrawback() const {
  // Where ranks share a node's memory, a ring crosses the network once for all of them, and Direct once for each.
  if (usesNetwork_ &&
      (isOnGpus() || layout_.ranks() > kMostRanksForDirectOverNetwork || anyPairInANodeUsesNetwork(false)))
    return "some ranks are joined only by a network";
  if (layout_.ranks() > kMostRanksForDirect)
    return fmt::format("beyond {} ranks, links between all pairs take too much memory", kMostRanksForDirect);
  for (int a = 0; a < layout_.ranks() && isOnGpus(); ++a) {
    for (int b = a + 1; b < layout_.ranks(); ++b) {
      const PathType path = surveyOf(a).ranks[a].peers[b].type;
      if (path > PathType::nvl) return fmt::format("no NVLink joins ranks {} and {} ({})", a, b, nameOf(path));
      if (!surveys_[0]->standIns && transport(a, b) == Transport::shm)
        return fmt::format("ranks {} and {} are joined by host memory", a, b);
    }
  }
  return {};
}

// Whether every rank can map the kind of memory that the others' buffers are in, and may.
bool JobMap::isAllMapped() const {
  if (usesNetwork_ || std::ranges::any_of(roster_.sites, &Site::p2pDisabled)) return false;
  for (int a = 0; a < layout_.ranks() && roster_.sites[0].device.backend == Backend::cuda; ++a) {
    for (int b = a + 1; b < layout_.ranks(); ++b) {
      if (transport(a, b) == Transport::shm) return false;
    }
  }
  return true;
}

std::string JobMap::describe() const {
  const std::array transportNames = {"P2P", "P2P/IPC", "SHM", networkIsRdma_ ? "RDMA" : "TCP"};
  const std::vector<int> ring = layout_.ring(0);
  std::set<std::string> links;
  std::set<std::string> gpus;
  for (size_t place = 0; place < ring.size(); ++place) {
    links.insert(transportNames[static_cast<int>(transport(ring[place], ring[(place + 1) % ring.size()]))]);
    const Site& site = roster_.sites[ring[place]];
    if (site.device.backend == Backend::cuda) gpus.insert(site.hostId + site.device.uuid);
  }
  const bool isOneProcess =
      std::ranges::all_of(roster_.sites, [&](const Site& site) { return site.sharesProcess(roster_.sites[0]); });
  std::string text = fmt::format("{}, {}, {}, {}", counted(ring.size(), "rank"), counted(roster_.nodes.size(), "node"),
                                 gpus.empty() ? "host" : counted(gpus.size(), "GPU"),
                                 isOneProcess ? "one process" : "several processes");
  for (const std::string& link : links) text += ", " + link;
  if (!surveys_[0]->trivial) text += fmt::format(", {} paths", nameOf(surveys_[0]->ring.typeIntra));
  return text + (allowsZeroCopy_ ? ", zero copy, " : ", ") + counted(channels_, "channel");
}

int JobMap::nicFor(int rank, const LinkKey& key, int channel) const {
  const NodeSurvey& survey = surveyOf(rank);
  if (!survey.trivial && (key.traffic == Traffic::ring || key.traffic == Traffic::tree)) {
    const bool isRing = key.traffic == Traffic::ring;
    const std::vector<topo::Channel>& found = (isRing ? survey.ring : survey.tree).channels;
    const topo::Channel& searched =
        found[layout_.arrangement(isRing ? Algorithm::ring : Algorithm::tree, channel) % found.size()];
    const bool exits = isRing && key.sends != reversesRings(seats_[rank].node);
    const bool facesNic = localRank(rank) == (exits ? searched.order.back() : searched.order.front());
    if (facesNic && searched.entry >= 0) return exits ? searched.exit : searched.entry;
  }
  // Both ends reckon from the sender, so they choose NICs of the same index, which are usually on the same rail.
  const std::vector<int>& nearest = survey.ranks[localRank(rank)].nearestNics;
  return nearest.empty() ? 0 : nearest[((key.sends ? rank : key.peer) + channel) % nearest.size()];
}

LinkRoute JobMap::route(int rank, const LinkKey& key, ChannelSet channels) const {
  LinkRoute route{transport(rank, key.peer)};
  if (route.transport != Transport::network) return route;
  const NodeSurvey& survey = surveyOf(rank);
  const std::vector<NodeSurvey::Reach>& reaches = survey.ranks[localRank(rank)].nics;
  for (const int channel : channels.list()) route.nics.push_back(nicFor(rank, key, channel));
  route.allowsGpuDirect = survey.trivial || std::ranges::all_of(route.nics, [&](int nic) {
                            return nic < std::ssize(reaches) && reaches[nic].direct;
                          });
  return route;
}

Placement JobMap::placement(int rank) const {
  const NodeSurvey& survey = surveyOf(rank);
  if (survey.standIns) return {};
  return {survey.ranks[localRank(rank)].numa, survey.ranks[localRank(rank)].cores};
}

}  // namespace tutti
