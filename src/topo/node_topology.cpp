#include "topo/node_topology.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "base/log.h"
#include "base/settings/settings.h"
#include "topo/discovery.h"
#include "topo/graph_file.h"
#include "topo/search.h"
#include "topo/topology_file.h"

namespace tutti::topo {
namespace {

// Where NVIDIA's daemon describes a virtual machine.
constexpr const char* kDefaultTopologyFile = "/var/run/nvidia-topologyd/virtualTopology.xml";

constexpr double kNominalSpeed = 24;

// As in NCCL, a file that is not there is no error: one environment often serves several kinds of machine.
bool canUse(const std::string& path, const char* variable) {
  if (path.empty()) return false;
  if (access(path.c_str(), R_OK) == 0) return true;
  logWarning(fmt::format("{}, so {} is ignored.", systemError("read " + path).what(), variable));
  return false;
}

NodeTopology trivialTopology(const TopologyRequest& request) {
  const NodeTopology::Reach local{PathType::loc, kNominalSpeed, request.options.levels.p2p != PathType::loc};
  NodeTopology::Rank rank{.peers = std::vector(request.ranks.size(), local),
                          .nics = std::vector(request.nics.size(), NodeTopology::Reach{PathType::phb, kNominalSpeed}),
                          .nearestNics = std::vector<int>(request.nics.size())};
  std::iota(rank.nearestNics.begin(), rank.nearestNics.end(), 0);
  const int nic = request.multiNode && !request.nics.empty() ? 0 : kNone;
  Channel channel{nic, std::vector<int>(request.ranks.size()), nic};
  std::iota(channel.order.begin(), channel.order.end(), 0);
  return {.trivial = true,
          .nics = request.nics,
          .ranks = std::vector(request.ranks.size(), rank),
          .ring = {Shape::ring, {channel}, kNominalSpeed, kNominalSpeed},
          .tree = {Shape::tree, {channel}, kNominalSpeed, kNominalSpeed}};
}

// A node with just the job's devices, and the GPU of each rank.
struct Seating {
  Node node;
  std::vector<int> gpuOf;
};

Seating seatStandIns(const TopologyRequest& request) {
  if (!canUse(request.options.topologyFile, "NCCL_TOPO_FILE")) return {};
  Seating seating{usablePart(readTopologyFile(request.options.topologyFile))};
  std::vector<Gpu>& gpus = seating.node.gpus;
  gpus.resize(std::min(gpus.size(), request.ranks.size()));
  for (size_t rank = 0; !gpus.empty() && rank < request.ranks.size(); ++rank)
    seating.gpuOf.push_back(rank % gpus.size());
  return seating;
}

Seating seatOnMachine(const TopologyRequest& request, const std::vector<BusId>& busIds) {
  if (busIds.size() > kMaxGpus)
    throw Error(ncclInvalidUsage, fmt::format("A node may have at most {} GPUs.", kMaxGpus));
  Seating seating{loadMachine(request.options)};
  keepGpus(seating.node, busIds);
  if (request.nics.empty()) {
    std::erase_if(seating.node.nics, [](const Nic& nic) { return nic.idle; });
  } else {
    keepNics(seating.node, request.nics);
  }
  for (const BusId id : request.ranks) seating.gpuOf.push_back(seating.node.findGpu(id));
  return seating;
}

NodeTopology::Rank describeRank(const Seating& seating, const Paths& paths, int gpu) {
  const auto reachOf = [](const Path& path) {
    return NodeTopology::Reach{path.shortest.type, path.used.bandwidth, path.direct};
  };
  const Gpu& device = seating.node.gpus[gpu];
  const Cpu& cpu = seating.node.cpus[seating.node.cpuOf(device)];
  NodeTopology::Rank rank{
      .gpu = device.dev, .sm = device.sm, .numa = cpu.numa, .cores = cpu.cores, .nearestNics = paths.nearestNics(gpu)};
  for (const int peer : seating.gpuOf) rank.peers.push_back(reachOf(paths.gpuToGpu[gpu][peer]));
  for (const Path& path : paths.gpuToNic[gpu]) rank.nics.push_back(reachOf(path));
  return rank;
}

Graph inRanks(Graph graph, const std::vector<int>& gpuOf) {
  for (Channel& channel : graph.channels) {
    std::vector<int> ranks;
    for (const int gpu : channel.order) {
      for (int rank = 0; rank < std::ssize(gpuOf); ++rank) {
        if (gpuOf[rank] == gpu) ranks.push_back(rank);
      }
    }
    channel.order = std::move(ranks);
  }
  return graph;
}

NodeTopology describe(const Seating& seating, const Paths& paths, const Graphs& graphs) {
  NodeTopology topology{.ring = inRanks(graphs.ring, seating.gpuOf), .tree = inRanks(graphs.tree, seating.gpuOf)};
  for (const Nic& nic : seating.node.nics) topology.nics.push_back(labelOf(seating.node, nic));
  for (const int gpu : seating.gpuOf) topology.ranks.push_back(describeRank(seating, paths, gpu));
  return topology;
}

void addXml(NodeTopology& topology, Seating seating, const Graphs& graphs) {
  for (Gpu& gpu : seating.node.gpus) gpu.rank = kNone;
  for (int rank = std::ssize(seating.gpuOf) - 1; rank >= 0; --rank) seating.node.gpus[seating.gpuOf[rank]].rank = rank;
  seating.node.dropUnusedBranches();
  topology.topologyXml = toNcclXml(seating.node);
  topology.graphXml = toGraphXml(graphs, seating.node);
}

std::optional<PathType> readLevel(const std::string& text, const char* variable) {
  const std::optional<PathType> level = parseLevel(text);
  if (!level && !text.empty()) {
    logWarning(fmt::format("{}={} is ignored. Use LOC, NVL, PIX, PXB, PHB, SYS, or 0 to 4.", variable, text));
  }
  return level;
}

}  // namespace

TopologyOptions TopologyOptions::from(const Settings& settings) {
  TopologyOptions options{.topologyFile = settings.text("NCCL_TOPO_FILE"),
                          .graphFile = settings.text("NCCL_GRAPH_FILE")};
  options.levels = {readLevel(settings.text("NCCL_P2P_LEVEL"), "NCCL_P2P_LEVEL"),
                    readLevel(settings.text("NCCL_NET_GDR_LEVEL"), "NCCL_NET_GDR_LEVEL")};
  if (settings.enabled("NCCL_P2P_DISABLE")) options.levels.p2p = PathType::loc;
  const int64_t crossNic = settings.integer("NCCL_CROSS_NIC").value_or(2);
  options.search.crossNic = crossNic == 0 ? CrossNic::no : crossNic == 1 ? CrossNic::yes : CrossNic::ifFaster;
  options.wantsXml = !settings.text("NCCL_TOPO_DUMP_FILE").empty() || !settings.text("NCCL_GRAPH_DUMP_FILE").empty();
  return options;
}

Node loadMachine(const TopologyOptions& options) {
  const bool named = canUse(options.topologyFile, "NCCL_TOPO_FILE");
  if (!named && access(kDefaultTopologyFile, R_OK) != 0) return thisMachine();
  return complete(readTopologyFile(named ? options.topologyFile : kDefaultTopologyFile), thisMachine());
}

Graphs findGraphs(const Node& node, const Paths& paths, bool multiNode, const TopologyOptions& options) {
  const bool given = canUse(options.graphFile, "NCCL_GRAPH_FILE");
  return searchGraphs(paths, multiNode, options.search,
                      given ? readGraphFile(options.graphFile, node, multiNode) : Graphs());
}

NodeTopology discoverTopology(const TopologyRequest& request) {
  const TopologyOptions& options = request.options;
  std::vector<BusId> busIds;
  for (const BusId id : request.ranks) {
    if (id != kHostRank && std::ranges::count(busIds, id) == 0) busIds.push_back(id);
  }
  const bool onHost = busIds.empty();
  const bool loneGpu = busIds.size() == 1 && !request.multiNode;
  if (loneGpu && !options.wantsXml && options.topologyFile.empty() && options.graphFile.empty()) {
    return trivialTopology(request);
  }

  const Seating seating = onHost ? seatStandIns(request) : seatOnMachine(request, busIds);
  if (seating.gpuOf.empty()) {
    NodeTopology topology = trivialTopology(request);
    if (options.wantsXml) addXml(topology, {usablePart(thisMachine())}, {});
    return topology;
  }
  const Paths paths(seating.node, options.levels);
  const Graphs graphs = findGraphs(seating.node, paths, request.multiNode, options);
  // Asking for a dump must not change how a job runs.
  NodeTopology topology = loneGpu ? trivialTopology(request) : describe(seating, paths, graphs);
  topology.standIns = onHost;
  if (!onHost && !request.nics.empty()) topology.nics = request.nics;
  if (options.wantsXml) addXml(topology, seating, graphs);
  return topology;
}

int countGpus(const std::string& topologyFile) { return static_cast<int>(readTopologyFile(topologyFile).gpus.size()); }

}  // namespace tutti::topo
