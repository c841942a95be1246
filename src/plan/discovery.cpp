#include "plan/discovery.h"

#include <algorithm>

#include "base/files.h"
#include "base/log.h"
#include "base/wire.h"
#include "plan/transport_trials.h"

namespace tutti {
namespace {

// Like a log file, a dump that cannot be written does not stop the job.
void dump(const std::string& path, const std::string& xml) {
  if (path.empty()) return;
  if (xml.empty())
    return logWarning(fmt::format("{} was not written: the first rank of this node has no dump file set.", path));
  try {
    replaceFile(path, xml);
  } catch (const Error& error) {
    logWarning(error.what());
  }
}

topo::RankNics nicsOf(const Network& network) {
  topo::RankNics nics;
  for (int nic = 0; nic < network.nicCount(); ++nic) {
    nics.names.push_back(network.nicName(nic));
    if (network.reachesGpuMemory(nic, false)) nics.withGpuDirect.push_back(network.nicName(nic));
  }
  return nics;
}

// What each rank tells the others before the topologies are discovered.
struct RankView {
  topo::RankNics nics;
  Bytes ownDevices;
  std::set<int64_t> overNvlink;

  friend auto wireFields(RankView& self) { return std::tie(self.nics, self.ownDevices, self.overNvlink); }
};

// NVML is slow to start, and has nothing to add where a node has one GPU.
topo::GpuView askNvml(const PeerTable& peerTable, int rank) {
  const int64_t own = peerTable.peers[rank].device.busId;
  const auto isOtherGpu = [&](int peer) { return peerTable.peers[peer].device.busId != own; };
  return std::ranges::any_of(peerTable.nodeWith(rank), isOtherGpu) ? topo::viewOfGpu(own) : topo::GpuView();
}

RankView viewFrom(const PeerTable& peerTable, int rank, const Network* network, const topo::GpuView& nvml) {
  topo::OwnDevices devices{nvml.self};
  const bool seesOtherPorts = peerTable.peers[rank].sandbox != peerTable.peers[peerTable.nodeWith(rank)[0]].sandbox;
  if (network != nullptr && nvml.self && seesOtherPorts) devices.ports = topo::Sysfs("/sys").ports();
  if (network != nullptr) devices.pluginPorts = portsDescribedBy(*network);
  return {network != nullptr ? nicsOf(*network) : topo::RankNics(), topo::encode(devices), nvml.overNvlink};
}

// The first rank of each node discovers its topology for all, so that all have the very same picture.
ClusterTopology::NodeTopologies discoverNodes(const PeerTable& peerTable, const std::vector<RankView>& views,
                                              ControlPlane& plane, const Settings& settings,
                                              const std::stop_token& stop) {
  const std::vector<Bytes> reports = plane.allOrNone({stop}, settings, [&]() -> Bytes {
    const std::vector<int>& node = peerTable.nodeWith(plane.rank());
    if (node[0] != plane.rank()) return {};
    topo::TopologyRequest request =
        topologyRequest(peerTable, static_cast<int>(&node - peerTable.nodes.data()), settings);
    std::vector<topo::RankNics> nics;
    for (const int rank : node) {
      nics.push_back(views[rank].nics);
      request.ownDevices.push_back(topo::decodeOwnDevices(views[rank].ownDevices));
    }
    request.setNics(std::move(nics));
    return topo::encode(topo::discoverTopology(request));
  });
  ClusterTopology::NodeTopologies topologies;
  for (const std::vector<int>& node : peerTable.nodes)
    topologies.push_back(std::make_shared<topo::NodeTopology>(topo::decodeTopology(reports[node[0]])));
  return topologies;
}

}  // namespace

std::vector<topo::SystemPort> portsDescribedBy(const Network& network) {
  std::vector<topo::SystemPort> ports;
  for (int nic = 0; nic < network.nicCount(); ++nic) {
    const std::optional<NicFacts> facts = network.describeNic(nic);
    if (!facts) continue;
    ports.emplace_back(topo::locateDevice(facts->pciPath)).nic = {
        .name = network.nicName(nic), .port = facts->port, .speed = facts->speed, .guid = facts->guid, .rdma = true};
  }
  return ports;
}

topo::TopologyRequest topologyRequest(const PeerTable& peerTable, int node, const Settings& settings) {
  topo::TopologyRequest request{.options = topo::TopologyOptions::from(settings),
                                .multiNode = peerTable.nodes.size() > 1};
  request.options.search.maxChannels = peerTable.channelBounds.applyTo(topo::kMaxChannels);
  for (const int rank : peerTable.nodes[node]) {
    const DeviceInfo& device = peerTable.peers[rank].device;
    request.ranks.push_back(device.backend == Backend::cuda ? device.busId : topo::kHostRank);
  }
  const std::vector<int>& ranks = peerTable.nodes[node];
  for (int a = 0; a < std::ssize(ranks); ++a) {
    const PeerInfo& first = peerTable.peers[ranks[a]];
    if (first.device.backend != Backend::cuda || (!first.p2pDisabled && first.failedP2p.empty())) continue;
    for (int b = 0; b < std::ssize(ranks); ++b) {
      const PeerInfo& second = peerTable.peers[ranks[b]];
      if (!first.sharesGpu(second) && !isP2p(transportInNode(first, second, true))) request.withoutP2p.emplace(a, b);
    }
  }
  return request;
}

DiscoveredCluster discoverCluster(const Device& device, ControlPlane& plane, const NetworkOptions& networkOptions,
                                  const Settings& settings, const std::stop_token& stop) {
  PeerTable peerTable(plane);
  TransportTrials trials(device, plane, stop);
  trials.tryShm(peerTable);

  std::unique_ptr<Network> network;
  const topo::GpuView nvml = askNvml(peerTable, plane.rank());
  const auto openAndDescribe = [&] {
    network = chooseNetwork(peerTable.mayNeedNetwork(), peerTable.nodes, networkOptions, device, settings, plane, stop);
    return wire::encode(viewFrom(peerTable, plane.rank(), network.get(), nvml));
  };
  std::vector<RankView> views;
  for (const Bytes& each : plane.allOrNone({stop}, settings, openAndDescribe))
    views.push_back(wire::decode<RankView>(each));
  for (int rank = 0; rank < plane.size(); ++rank) peerTable.peers[rank].overNvlink = views[rank].overNvlink;

  const auto discover = [&] {
    return ClusterTopology(peerTable, discoverNodes(peerTable, views, plane, settings, stop),
                           network && network->isRdma(), settings);
  };
  ClusterTopology cluster = discover();
  // The rings were searched for P2P wherever the paths allow it.
  if (trials.tryP2p(peerTable, cluster, nvml)) cluster = discover();
  trials.report(cluster);

  const topo::NodeTopology& own = cluster.topologyOf(plane.rank());
  if (settings.integer("NCCL_TOPO_DUMP_FILE_RANK") == plane.rank())
    dump(settings.text("NCCL_TOPO_DUMP_FILE"), own.topologyXml);
  if (settings.integer("NCCL_GRAPH_DUMP_FILE_RANK") == plane.rank())
    dump(settings.text("NCCL_GRAPH_DUMP_FILE"), own.graphXml);
  if (!cluster.usesNetwork()) network.reset();
  return {std::move(cluster), std::move(network)};
}

}  // namespace tutti
