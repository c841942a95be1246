#include "tutti/explain/imagined_job.h"

#include <unistd.h>

#include <map>

#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "comm/config.h"
#include "device/backend.h"
#include "perf/device.h"
#include "plan/discovery.h"
#include "topo/node_topology.h"
#include "topo/topology_file.h"

namespace tutti::cli {
namespace {

// A survey has an entry for each pair of a node's ranks.
constexpr int kMostRanksOnANode = 1024;
// Where there is one device, so many ranks share it before more nodes are added unasked.
constexpr int kMostRanksOnOneDevice = 128;
// A file does not give the count. It bounds the channels only where ranks share a GPU.
constexpr int kAssumedMultiprocessors = 132;

// What every node of the job has.
struct Machine {
  std::string name;
  std::vector<DeviceInfo> devices;  // The ranks are dealt round them.
  int usualRanks = 1;
  bool isRdma = false;
  std::vector<std::string> nics;
  std::vector<std::string> notes;
};

bool declinesRdma(const Settings& settings) {
  const std::string asked = settings.text("NCCL_NET");
  if (!asked.empty() && !equalsIgnoringCase(asked, "IB") && !equalsIgnoringCase(asked, "Socket"))
    throw Error(ncclInvalidUsage, fmt::format("NCCL_NET asks for {}, but the networks are IB and Socket.", asked));
  return settings.enabled("NCCL_IB_DISABLE") || equalsIgnoringCase(asked, "Socket");
}

Machine machineOfFile(const std::string& file, const Settings& settings) {
  const topo::Node node = topo::usablePart(topo::readTopologyFile(file));
  if (node.gpus.empty()) {
    throw Error(
        ncclInvalidUsage,
        fmt::format("{} shows no GPU. If it has only bus ids, name it in NCCL_TOPO_FILE on its own machine.", file));
  }
  Machine machine{.name = file, .usualRanks = static_cast<int>(node.gpus.size()), .isRdma = !declinesRdma(settings)};
  for (int gpu = 0; gpu < machine.usualRanks; ++gpu) {
    DeviceInfo& device = machine.devices.emplace_back(DeviceInfo{.backend = Backend::cuda,
                                                                 .ordinal = gpu,
                                                                 .busId = topo::kHostRank,
                                                                 .multiprocessors = kAssumedMultiprocessors});
    for (int other = 0; other < machine.usualRanks; ++other) device.reachable.push_back(std::to_string(other));
    device.uuid = device.reachable[gpu];
  }
  if (std::ranges::any_of(node.gpus, &topo::Gpu::guessed))
    machine.notes.emplace_back(
        "The file knows GPUs only by their PCI ids. NVLinks that it does not list are not counted.");
  return machine;
}

Machine thisMachine(const Settings& settings) {
  Machine machine{.name = shortHostName()};
  if (chooseBackend(settings) == Backend::host) {
    machine.devices = {DeviceInfo()};
    const std::string file = settings.text("NCCL_TOPO_FILE");
    if (access(file.c_str(), R_OK) == 0) machine.usualRanks = std::max(1, topo::countGpus(file));
    return machine;
  }
  std::string whyNone;
  machine.usualRanks = perf::countGpus(whyNone);
  if (machine.usualRanks == 0) throw Error(ncclInvalidUsage, "There is no GPU: " + whyNone);
  for (int gpu = 0; gpu < machine.usualRanks; ++gpu) machine.devices.push_back(openDevice(Backend::cuda, gpu)->info());
  return machine;
}

// It lists the ports, and connects to nothing.
void findNetwork(Machine& machine, const Settings& settings) {
  std::unique_ptr<Network> network;
  try {
    if (!declinesRdma(settings)) network = openIbNetwork(*openDevice(Backend::host), settings, std::nullopt);
  } catch (const Error& error) {
    if (!settings.text("NCCL_NET").empty()) throw;
    machine.notes.push_back(fmt::format("RDMA cannot be used. {}", error.what()));
  }
  if (!network && equalsIgnoringCase(settings.text("NCCL_NET"), "IB"))
    throw Error(ncclInvalidUsage, fmt::format("NCCL_NET asks for IB, but {} cannot use it.", machine.name));
  if (!network) network = openSocketNetwork(settings);
  machine.isRdma = network->isRdma();
  for (int nic = 0; nic < network->nicCount(); ++nic) machine.nics.push_back(network->nicName(nic));
}

Nodes dealRanks(const JobOptions& options, const Machine& machine) {
  const int64_t ranks = options.ranks > 0
                            ? options.ranks
                            : std::max<int64_t>(int64_t{options.nodes > 0 ? options.nodes : 1} * machine.usualRanks,
                                                options.file.empty() ? 2 : 1);
  const bool sharesOneDevice = machine.usualRanks == 1 && options.file.empty() && ranks <= kMostRanksOnOneDevice;
  const int64_t nodes = options.nodes > 0 ? options.nodes : sharesOneDevice ? 1 : divideUp(ranks, machine.usualRanks);
  const auto refuse = [&](const std::string& why) {
    return Error(ncclInvalidUsage, fmt::format("There cannot be {} ranks on {} nodes: {}.", ranks, nodes, why));
  };
  if (ranks < nodes) throw refuse("each node needs a rank");
  if (ranks > kMostImaginedRanks) throw refuse(fmt::format("the most that can be explained is {}", kMostImaginedRanks));
  if (ranks > nodes * kMostRanksOnANode) throw refuse(fmt::format("a node may have at most {}", kMostRanksOnANode));
  return evenNodes(static_cast<int>(ranks), static_cast<int>(nodes));
}

std::vector<PeerInfo> peersOf(const Nodes& nodes, const Machine& machine, int processes, const Settings& settings) {
  const PeerInfo pattern = PeerInfo::here(*openDevice(Backend::host), settings);
  std::vector<PeerInfo> peers;
  peers.reserve(nodes.size() * nodes[0].size());
  for (size_t node = 0; node < nodes.size(); ++node) {
    const std::string prefix = std::to_string(node) + "/";
    std::vector<DeviceInfo> devices = machine.devices;
    for (DeviceInfo& device : devices) {
      device.uuid.insert(0, prefix);
      for (std::string& other : device.reachable) other.insert(0, prefix);
    }
    for (size_t local = 0; local < nodes[node].size(); ++local) {
      // Ranks that share a GPU are put in one process first.
      const size_t device = local % devices.size();
      const size_t place = static_cast<size_t>(processes) <= devices.size()
                               ? device * processes / std::min(devices.size(), nodes[node].size())
                               : local * processes / nodes[node].size();
      PeerInfo& peer = peers.emplace_back(pattern);
      peer.hostId = prefix;
      peer.pid = static_cast<int>(place);
      peer.device = devices[device];
    }
  }
  return peers;
}

// Nodes with as many ranks share a survey.
std::vector<std::shared_ptr<const topo::NodeTopology>> discoverNodes(const PeerTable& peerTable,
                                                                     const JobOptions& options, const Machine& machine,
                                                                     const Settings& settings) {
  std::map<size_t, std::shared_ptr<const topo::NodeTopology>> bySize;
  std::vector<std::shared_ptr<const topo::NodeTopology>> topologies;
  for (int node = 0; node < std::ssize(peerTable.nodes); ++node) {
    std::shared_ptr<const topo::NodeTopology>& topology = bySize[peerTable.nodes[node].size()];
    if (!topology) {
      topo::TopologyRequest request = topologyRequest(peerTable, node, settings);
      request.nics = machine.nics;
      request.options.wantsXml = false;
      if (!options.file.empty()) request.options.topologyFile = options.file;
      topology = std::make_shared<topo::NodeTopology>(topo::discoverTopology(request));
    }
    topologies.push_back(topology);
  }
  return topologies;
}

void noteAssumptions(ImaginedJob& job) {
  const topo::NodeTopology& topology = job.map.topologyOf(0);
  if (!topology.standIns || !job.map.usesNetwork()) return;
  if (topology.nics.empty()) {
    job.notes.emplace_back("The file lists no network port, so the network's speed bounds nothing here.");
  } else if (job.isRdma) {
    job.notes.emplace_back("The file's network ports are taken to do RDMA. NCCL_NET=Socket describes TCP.");
  }
}

}  // namespace

ImaginedJob imagineJob(const JobOptions& options, const Settings& settings) {
  Machine machine = options.file.empty() ? thisMachine(settings) : machineOfFile(options.file, settings);
  PeerTable peerTable;
  peerTable.nodes = dealRanks(options, machine);
  const int locals = static_cast<int>(peerTable.nodes[0].size());
  const int gpus = machine.devices[0].backend == Backend::cuda ? std::min(locals, machine.usualRanks) : 0;
  if (options.processes > locals)
    throw Error(ncclInvalidUsage,
                fmt::format("--procs {} is more than the {} ranks of a node.", options.processes, locals));
  const int processes = options.processes > 0 ? options.processes : gpus > 0 ? gpus : locals;
  peerTable.peers = peersOf(peerTable.nodes, machine, processes, settings);
  peerTable.channelBounds = Config().with(nullptr, settings).channelBounds(settings);
  if (options.file.empty() && peerTable.mayNeedNetwork()) findNetwork(machine, settings);

  auto topologies = discoverNodes(peerTable, options, machine, settings);
  ImaginedJob job{ClusterTopology(std::move(peerTable), std::move(topologies), machine.isRdma, settings),
                  machine.name,
                  gpus,
                  processes,
                  machine.isRdma,
                  machine.notes};
  noteAssumptions(job);
  return job;
}

}  // namespace tutti::cli
