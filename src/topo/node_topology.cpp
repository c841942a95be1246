#include "topo/node_topology.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/log.h"
#include "base/settings/settings.h"
#include "topo/graph_file.h"
#include "topo/search.h"
#include "topo/topology_file.h"

namespace tutti::topo {
namespace {

// In a virtual machine, nvidia-topologyd writes the real topology to this file.
constexpr const char* kDefaultTopologyFile = "/var/run/nvidia-topologyd/virtualTopology.xml";

constexpr double kNominalSpeed = 24;

// Returns whether a file is named and can be read. As in NCCL a missing file is only a warning, because one set of
// variables often serves several kinds of machine.
bool canUse(const std::string& path, const char* variable) {
  if (path.empty()) return false;
  if (access(path.c_str(), R_OK) == 0) return true;
  logWarning(fmt::format("{}, so {} is ignored.", systemError("read " + path).what(), variable));
  return false;
}

bool lacksNic(const TopologyRequest& request, size_t rank, size_t nic) {
  return !request.nicsByRank.empty() && std::ranges::count(request.nicsByRank[rank].names, request.nics[nic]) == 0;
}

// Leaves each rank only the NICs that it has opened.
void restrictRanks(NodeTopology& topology, const TopologyRequest& request) {
  for (size_t local = 0; local < topology.ranks.size(); ++local) {
    NodeTopology::Rank& rank = topology.ranks[local];
    std::vector<int> own;
    for (int nic = 0; nic < std::ssize(request.nics); ++nic) {
      if (!lacksNic(request, local, nic)) {
        own.push_back(nic);
        continue;
      }
      rank.nics[nic] = {.type = PathType::dis, .bandwidth = rank.nics[nic].bandwidth};
      std::erase(rank.nearestNics, nic);
    }
    if (rank.nearestNics.empty()) rank.nearestNics = own;
  }
}

NodeTopology trivialTopology(const TopologyRequest& request) {
  const NodeTopology::Reach local{PathType::loc, kNominalSpeed, request.options.levels.p2p != PathType::loc};
  NodeTopology::Rank rank{.peers = std::vector(request.ranks.size(), local),
                          .nics = std::vector(request.nics.size(), NodeTopology::Reach{PathType::phb, kNominalSpeed}),
                          .nearestNics = std::vector<int>(request.nics.size())};
  std::iota(rank.nearestNics.begin(), rank.nearestNics.end(), 0);
  const int nic = request.multiNode && !request.nics.empty() ? 0 : kNone;
  Channel channel{.entry = nic, .order = std::vector<int>(request.ranks.size()), .exit = nic};
  std::iota(channel.order.begin(), channel.order.end(), 0);
  NodeTopology topology{
      .trivial = true,
      .nics = request.nics,
      .ranks = std::vector(request.ranks.size(), rank),
      .ring = {.shape = Shape::ring, .channels = {channel}, .speedIntra = kNominalSpeed, .speedInter = kNominalSpeed},
      .tree = {.shape = Shape::tree, .channels = {channel}, .speedIntra = kNominalSpeed, .speedInter = kNominalSpeed}};
  restrictRanks(topology, request);
  return topology;
}

// A node that has been reduced to the job's devices. `gpuOf` gives each local rank's index into `node.gpus`.
struct JobNode {
  Node node;
  std::vector<int> gpuOf;
};

JobNode mapRanksToFile(const TopologyRequest& request) {
  const TopologyOptions& options = request.options;
  if (!options.modelledNode && !canUse(options.topologyFile, "NCCL_TOPO_FILE")) return {};
  JobNode job{usablePart(options.modelledNode ? *options.modelledNode : readTopologyFile(options.topologyFile))};
  std::vector<Gpu>& gpus = job.node.gpus;
  gpus.resize(std::min(gpus.size(), request.ranks.size()));
  for (size_t rank = 0; !gpus.empty() && rank < request.ranks.size(); ++rank) job.gpuOf.push_back(rank % gpus.size());
  return job;
}

// Marks the NICs that refuse GPU memory while others take it, so that the search avoids them.
void noteGpuDirect(Node& node, const TopologyRequest& request) {
  std::set<std::string> able;
  for (const RankNics& nics : request.nicsByRank) able.insert(nics.withGpuDirect.begin(), nics.withGpuDirect.end());
  for (size_t nic = 0; nic < request.nics.size() && !able.empty(); ++nic) {
    if (!able.contains(request.nics[nic])) node.nics[nic].gdr = false;
  }
}

// Parts each GPU from the NICs that its first rank has not opened.
void restrictPaths(Paths& paths, const JobNode& job, const TopologyRequest& request) {
  for (int gpu = 0; gpu < paths.gpuCount(); ++gpu) {
    const size_t rank = std::ranges::find(job.gpuOf, gpu) - job.gpuOf.begin();
    for (int nic = 0; nic < std::ssize(request.nics); ++nic) {
      if (lacksNic(request, rank, nic)) paths.disconnect(gpu, nic);
    }
  }
}

JobNode mapRanksToMachine(const TopologyRequest& request, const std::vector<BusId>& busIds) {
  if (busIds.size() > kMaxGpus)
    throw Error(ncclInvalidUsage, fmt::format("A node may have at most {} GPUs.", kMaxGpus));
  JobNode job{loadMachine(request.options, request.ownDevices)};
  keepGpus(job.node, busIds);
  if (request.nics.empty()) {
    std::erase_if(job.node.nics, [](const Nic& nic) { return nic.idle; });
  } else {
    keepNics(job.node, request.nics);
    noteGpuDirect(job.node, request);
  }
  for (const BusId id : request.ranks) job.gpuOf.push_back(job.node.findGpu(id));
  return job;
}

NodeTopology::Rank describeRank(const JobNode& job, const Paths& paths, int gpu) {
  const auto reachOf = [](const Path& path) {
    return NodeTopology::Reach{path.shortest.type, path.used.bandwidth, path.direct};
  };
  const Gpu& device = job.node.gpus[gpu];
  const Cpu& cpu = job.node.cpus[job.node.cpuOf(device)];
  NodeTopology::Rank rank{
      .gpu = device.dev, .sm = device.sm, .numa = cpu.numa, .cores = cpu.cores, .nearestNics = paths.nearestNics(gpu)};
  for (const int peer : job.gpuOf) rank.peers.push_back(reachOf(paths.gpuToGpu[gpu][peer]));
  for (const Path& path : paths.gpuToNic[gpu]) rank.nics.push_back(reachOf(path));
  std::set<int> nvlinks;
  for (const Path& path : paths.gpuToGpu[gpu]) {
    if (path.used.type == PathType::nvl && nvlinks.insert(path.used.hops[0].link).second)
      rank.nvlinkBandwidth += paths.links[path.used.hops[0].link].capacity;
  }
  return rank;
}

// Converts the order of each channel from GPUs to local ranks.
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

NodeTopology describe(const JobNode& job, const Paths& paths, const Graphs& graphs) {
  NodeTopology topology{.ring = inRanks(graphs.ring, job.gpuOf), .tree = inRanks(graphs.tree, job.gpuOf)};
  for (const Nic& nic : job.node.nics) topology.nics.push_back(labelOf(job.node, nic));
  for (const Channel& channel : graphs.ring.channels) {
    if (channel.exit == kNone) continue;
    topology.ring.latencyInter = std::max(topology.ring.latencyInter, job.node.nics[channel.exit].latency);
  }
  for (const int gpu : job.gpuOf) topology.ranks.push_back(describeRank(job, paths, gpu));
  return topology;
}

void addXml(NodeTopology& topology, JobNode job, const Graphs& graphs) {
  for (Gpu& gpu : job.node.gpus) gpu.rank = kNone;
  for (int rank = std::ssize(job.gpuOf) - 1; rank >= 0; --rank) job.node.gpus[job.gpuOf[rank]].rank = rank;
  job.node.dropUnusedBranches();
  topology.topologyXml = toNcclXml(job.node);
  topology.graphXml = toGraphXml(graphs, job.node);
}

std::optional<PathType> readLevel(const std::string& text, const char* variable) {
  const std::optional<PathType> level = parseLevel(text);
  if (!level && !text.empty()) {
    logWarning(fmt::format("{}={} is ignored. Use LOC, NVL, PIX, PXB, PHB, SYS, or 0 to 4.", variable, text));
  }
  return level;
}

}  // namespace

void TopologyRequest::setNics(std::vector<RankNics> byRank) {
  nicsByRank = std::move(byRank);
  // The longest list comes first, so that a rank which lacks a NIC does not shift the rails of its node.
  nics = std::ranges::max_element(nicsByRank, {}, [](const RankNics& each) { return each.names.size(); })->names;
  for (const RankNics& each : nicsByRank) {
    for (const std::string& name : each.names) {
      if (std::ranges::count(nics, name) == 0) nics.push_back(name);
    }
  }
}

TopologyOptions TopologyOptions::from(const Settings& settings) {
  TopologyOptions options{.topologyFile = settings.text("NCCL_TOPO_FILE"),
                          .graphFile = settings.text("NCCL_GRAPH_FILE")};
  options.levels = {readLevel(settings.text("NCCL_P2P_LEVEL"), "NCCL_P2P_LEVEL"),
                    readLevel(settings.text("NCCL_NET_GDR_LEVEL"), "NCCL_NET_GDR_LEVEL")};
  if (!options.levels.gdr && !settings.enabled("NCCL_NET_GDR_C2C")) options.levels.gdr = PathType::pxb;
  if (settings.enabled("NCCL_P2P_DISABLE")) options.levels.p2p = PathType::loc;
  const std::optional<int64_t> crossNic = settings.integer("NCCL_CROSS_NIC");
  if (crossNic == 0) options.search.crossNic = CrossNic::no;
  if (crossNic == 1) options.search.crossNic = CrossNic::yes;
  options.wantsXml = !settings.text("NCCL_TOPO_DUMP_FILE").empty() || !settings.text("NCCL_GRAPH_DUMP_FILE").empty();
  return options;
}

Node loadMachine(const TopologyOptions& options, const std::vector<OwnDevices>& ownDevices) {
  Node machine = thisMachine();
  for (const OwnDevices& devices : ownDevices) addOwnDevices(machine, devices);
  const bool named = canUse(options.topologyFile, "NCCL_TOPO_FILE");
  if (!named && access(kDefaultTopologyFile, R_OK) != 0) return machine;
  return complete(readTopologyFile(named ? options.topologyFile : kDefaultTopologyFile), machine);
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

  const JobNode job = onHost ? mapRanksToFile(request) : mapRanksToMachine(request, busIds);
  if (job.gpuOf.empty()) {
    NodeTopology topology = trivialTopology(request);
    if (!options.wantsXml) return topology;
    Node machine = thisMachine();
    for (const OwnDevices& devices : request.ownDevices) addOwnDevices(machine, devices);
    addXml(topology, {usablePart(machine)}, {});
    return topology;
  }
  std::set<std::pair<int, int>> gpusWithoutP2p;
  for (const auto& [a, b] : request.withoutP2p) gpusWithoutP2p.insert(std::minmax(job.gpuOf[a], job.gpuOf[b]));
  Paths paths(job.node, options.levels, gpusWithoutP2p);
  if (!onHost) restrictPaths(paths, job, request);
  const Graphs graphs = findGraphs(job.node, paths, request.multiNode, options);
  // A job on one GPU gets here only because a file was named. It still gets the trivial topology, so that asking for a
  // dump does not change how the job runs.
  NodeTopology topology = loneGpu ? trivialTopology(request) : describe(job, paths, graphs);
  topology.standIns = onHost;
  if (!onHost && !request.nics.empty()) {
    topology.nics = request.nics;
    restrictRanks(topology, request);
  }
  if (options.wantsXml) addXml(topology, job, graphs);
  return topology;
}

int countGpus(const std::string& topologyFile) { return static_cast<int>(readTopologyFile(topologyFile).gpus.size()); }

}  // namespace tutti::topo
