#include "sim/modelled_job.h"

#include <unistd.h>

#include <map>

#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "device/backend.h"
#include "plan/discovery.h"
#include "topo/node_topology.h"
#include "topo/topology_file.h"

namespace tutti {
namespace {

// A topology has an entry for each pair of a node's ranks.
constexpr int kMostRanksOnANode = 1024;
// Where there is one device, so many ranks share it before more nodes are added unasked.
constexpr int kMostRanksOnOneDevice = 128;
// A file does not give the count. It bounds the channels only where ranks share a GPU.
constexpr int kAssumedMultiprocessors = 132;

constexpr std::array kMappedNames = {"P2P/direct pointer", "P2P/IPC", "SHM"};  // By Transport.

// What every node of the job has.
struct Machine {
  std::string name;
  std::vector<DeviceInfo> devices;      // The ranks are dealt round them.
  std::vector<topo::GpuView> gpuViews;  // One for each, if they are real GPUs. They stand in for the trials of init.
  int usualRanks = 1;
  bool isRdma = false;
  std::vector<std::string> nics;
  std::vector<topo::SystemPort> pluginPorts;
  std::vector<std::string> notes;
  std::optional<topo::ModelledNode> modelled;
};

Machine modelledMachine(const topo::NodeChoice& choice, const Settings& settings) {
  topo::ModelledNode modelled = topo::modelNode(choice);
  const topo::Node& node = modelled.node = topo::usablePart(modelled.node);
  if (node.gpus.empty()) {
    throw Error(
        ncclInvalidUsage,
        fmt::format(
            "{} shows no GPU. If it has only bus ids, name it in NCCL_TOPO_FILE on its own machine, or use --machine.",
            choice.file));
  }
  Machine machine{.name = modelled.name,
                  .usualRanks = static_cast<int>(node.gpus.size()),
                  .isRdma = allowsIb(settings),
                  .modelled = modelled};
  for (int gpu = 0; gpu < machine.usualRanks; ++gpu) {
    machine.devices.push_back({.backend = Backend::cuda,
                               .ordinal = gpu,
                               .uuid = std::to_string(gpu),
                               .busId = topo::kHostRank,
                               .multiprocessors = kAssumedMultiprocessors});
  }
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
  machine.usualRanks = countGpus();
  if (machine.usualRanks == 0) throw Error(ncclInvalidUsage, "There is no GPU.");
  for (int gpu = 0; gpu < machine.usualRanks; ++gpu) machine.devices.push_back(openDevice(Backend::cuda, gpu)->info());
  for (const DeviceInfo& gpu : machine.devices) {
    topo::GpuView& view = machine.gpuViews.emplace_back(topo::viewOfGpu(gpu.busId));
    const std::shared_ptr<Device> device = openDevice(Backend::cuda, gpu.ordinal);
    for (const DeviceInfo& other : machine.devices) {
      if (device->lacksPeerAccess(other)) view.withoutP2p.insert(other.busId);
    }
  }
  return machine;
}

// It lists the ports, and connects to nothing.
void findNetwork(Machine& machine, const Settings& settings) {
  std::string whyNotIb;
  const std::unique_ptr<Network> network = chooseNetworkAlone(*openDevice(Backend::host), settings, whyNotIb);
  if (!whyNotIb.empty()) machine.notes.push_back("RDMA cannot be used. " + whyNotIb);
  machine.isRdma = network->isRdma();
  machine.pluginPorts = portsDescribedBy(*network);
  if (!machine.pluginPorts.empty())
    machine.notes.push_back(fmt::format("The links that are shown as NET/IB use the net plugin {}.", network->name()));
  for (int nic = 0; nic < network->nicCount(); ++nic) machine.nics.push_back(network->nicName(nic));
}

Nodes dealRanks(const JobOptions& options, const Machine& machine) {
  const int64_t ranks = options.ranks > 0
                            ? options.ranks
                            : std::max<int64_t>(int64_t{options.nodes > 0 ? options.nodes : 1} * machine.usualRanks,
                                                options.node.isGiven() ? 1 : 2);
  const bool sharesOneDevice = machine.usualRanks == 1 && !options.node.isGiven() && ranks <= kMostRanksOnOneDevice;
  const int64_t nodes = options.nodes > 0 ? options.nodes : sharesOneDevice ? 1 : divideUp(ranks, machine.usualRanks);
  const auto refuse = [&](const std::string& why) {
    return Error(ncclInvalidUsage, fmt::format("There cannot be {} ranks on {} nodes: {}.", ranks, nodes, why));
  };
  if (ranks < nodes) throw refuse("each node needs a rank");
  if (ranks > kMostModelledRanks) throw refuse(fmt::format("the most that can be explained is {}", kMostModelledRanks));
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
    for (DeviceInfo& device : devices) device.uuid.insert(0, prefix);
    for (size_t local = 0; local < nodes[node].size(); ++local) {
      // Ranks that share a GPU are put in one process first.
      const size_t device = local % devices.size();
      const size_t place = static_cast<size_t>(processes) <= devices.size()
                               ? device * processes / std::min(devices.size(), nodes[node].size())
                               : local * processes / nodes[node].size();
      PeerInfo& peer = peers.emplace_back(pattern);
      peer.hostId = prefix;
      peer.process = place;
      peer.device = devices[device];
      if (machine.gpuViews.empty()) continue;
      peer.overNvlink = machine.gpuViews[device].overNvlink;
      for (const DeviceInfo& other : devices) {
        if (machine.gpuViews[device].withoutP2p.contains(other.busId))
          peer.failedP2p.insert({{0, other.uuid}, {pattern.sandbox, other.uuid}});
      }
    }
  }
  return peers;
}

// Nodes with as many ranks share a topology.
std::vector<std::shared_ptr<const topo::NodeTopology>> discoverNodes(const PeerTable& peerTable, const Machine& machine,
                                                                     const Settings& settings) {
  std::map<size_t, std::shared_ptr<const topo::NodeTopology>> bySize;
  std::vector<std::shared_ptr<const topo::NodeTopology>> topologies;
  for (int node = 0; node < std::ssize(peerTable.nodes); ++node) {
    std::shared_ptr<const topo::NodeTopology>& topology = bySize[peerTable.nodes[node].size()];
    if (!topology) {
      topo::TopologyRequest request = topologyRequest(peerTable, node, settings);
      request.nics = machine.nics;
      request.ownDevices = {{.pluginPorts = machine.pluginPorts}};
      request.options.wantsXml = false;
      if (machine.modelled) {
        request.options.modelledNode = machine.modelled->node;
        request.options.levels = machine.modelled->levelsFrom(request.options.levels);
      }
      topology = std::make_shared<topo::NodeTopology>(topo::discoverTopology(request));
    }
    topologies.push_back(topology);
  }
  return topologies;
}

void noteAssumptions(ModelledJob& job) {
  const topo::NodeTopology& topology = job.topology.topologyOf(0);
  if (!topology.standIns || !job.topology.usesNetwork()) return;
  if (!topology.nics.empty() && job.topology.networkIsRdma())
    job.notes.emplace_back("The network ports are taken to do RDMA. NCCL_NET=Socket describes TCP.");
}

}  // namespace

LinkDescription ModelledJob::describeLink(const Routing& routing, int sender, const LinkKey& key, int channel,
                                          const Settings& settings) const {
  const ChannelSet only = ChannelSet::range(channel, 1);
  const LinkRoute sending = routing.route(sender, key, only);
  const topo::NodeTopology& node = topology.topologyOf(sender);
  const topo::NodeTopology::Rank& rank = node.ranks[topology.localRank(sender)];
  LinkDescription link;
  if (sending.transport != Transport::network) {
    link.transport = kMappedNames[static_cast<int>(sending.transport)];
    if (!node.trivial) link.path = nameOf(rank.peers[topology.localRank(key.peer)].type);
    return link;
  }
  link.transport = topology.networkIsRdma() ? "NET/IB" : "NET/Socket";
  if (node.nics.empty()) return link;
  link.fromNic = node.nics[(sending.relay ? sending.nicsOfRelay : sending.nics)[0]];
  const std::vector<std::string>& theirNics = topology.topologyOf(key.peer).nics;
  link.toNic = theirNics[routing.route(key.peer, {key.group, sender, false}, only).nics[0]];
  if (!node.trivial) link.path = nameOf(sending.relay ? topo::PathType::pxn : rank.nics[sending.nics[0]].type);
  // A file that does not give the GPU's generation is taken to describe a recent one.
  const int generation = rank.sm == 0 ? INT_MAX : rank.sm / 10;
  if (topology.networkIsRdma() && gpus > 0 && (sending.allowsGpuDirect || sending.relay) &&
      wantsGpuDirectSends(settings, generation))
    link.transport += "/GDRDMA";
  return link;
}

ModelledJob modelJob(const JobOptions& options, ChannelBounds channelBounds, const Settings& settings) {
  Machine machine = options.node.isGiven() ? modelledMachine(options.node, settings) : thisMachine(settings);
  PeerTable peerTable;
  peerTable.nodes = dealRanks(options, machine);
  const int locals = static_cast<int>(peerTable.nodes[0].size());
  const int gpus = machine.devices[0].backend == Backend::cuda ? std::min(locals, machine.usualRanks) : 0;
  if (options.processes > locals)
    throw Error(ncclInvalidUsage,
                fmt::format("--procs {} is more than the {} ranks of a node.", options.processes, locals));
  const int processes = options.processes > 0 ? options.processes : gpus > 0 ? gpus : locals;
  peerTable.peers = peersOf(peerTable.nodes, machine, processes, settings);
  peerTable.channelBounds = channelBounds;
  if (!machine.modelled && peerTable.mayNeedNetwork()) findNetwork(machine, settings);

  auto topologies = discoverNodes(peerTable, machine, settings);
  ModelledJob job{ClusterTopology(std::move(peerTable), std::move(topologies), machine.isRdma, settings),
                  machine.name,
                  gpus,
                  processes,
                  machine.notes,
                  machine.modelled};
  if (job.machine) job.gap = job.machine->gapFor(gpus > 1, job.nodes() > 1);
  noteAssumptions(job);
  return job;
}

}  // namespace tutti
