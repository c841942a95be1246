#include "plan/discovery.h"

#include <algorithm>

#include "base/files.h"
#include "base/log.h"
#include "base/wire.h"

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

}  // namespace

topo::TopologyRequest topologyRequest(const PeerTable& peerTable, int node, const Settings& settings) {
  topo::TopologyRequest request{.options = topo::TopologyOptions::from(settings),
                                .multiNode = peerTable.nodes.size() > 1};
  request.options.search.maxChannels = peerTable.channelBounds.applyTo(topo::kMaxChannels);
  for (const int rank : peerTable.nodes[node]) {
    const DeviceInfo& device = peerTable.peers[rank].device;
    request.ranks.push_back(device.backend == Backend::cuda ? device.busId : topo::kHostRank);
  }
  return request;
}

DiscoveredCluster discoverCluster(const Device& device, ControlPlane& plane, const NetworkOptions& networkOptions,
                                  const Settings& settings, const std::stop_token& stop) {
  PeerTable peerTable(plane);
  std::unique_ptr<Network> network;
  const std::vector<Bytes> nicsByRank = plane.allOrNone({stop}, [&] {
    network = chooseNetwork(peerTable.mayNeedNetwork(), peerTable.nodes, networkOptions, device, settings, plane, stop);
    return wire::encode(network ? nicsOf(*network) : topo::RankNics());
  });
  // The first rank of each node discovers its topology for all, so that all have the very same picture.
  const std::vector<Bytes> reports = plane.allOrNone({stop}, [&]() -> Bytes {
    const auto led =
        std::ranges::find(peerTable.nodes, plane.rank(), [](const std::vector<int>& node) { return node[0]; });
    if (led == peerTable.nodes.end()) return {};
    topo::TopologyRequest request =
        topologyRequest(peerTable, static_cast<int>(led - peerTable.nodes.begin()), settings);
    std::vector<topo::RankNics> nics;
    for (const int rank : *led) nics.push_back(wire::decode<topo::RankNics>(nicsByRank[rank]));
    request.setNics(std::move(nics));
    return topo::encode(topo::discoverTopology(request));
  });
  std::vector<std::shared_ptr<const topo::NodeTopology>> topologies;
  for (const std::vector<int>& node : peerTable.nodes)
    topologies.push_back(std::make_shared<topo::NodeTopology>(topo::decodeTopology(reports[node[0]])));

  ClusterTopology cluster(std::move(peerTable), std::move(topologies), network && network->isRdma(), settings);
  const topo::NodeTopology& own = cluster.topologyOf(plane.rank());
  if (settings.integer("NCCL_TOPO_DUMP_FILE_RANK") == plane.rank())
    dump(settings.text("NCCL_TOPO_DUMP_FILE"), own.topologyXml);
  if (settings.integer("NCCL_GRAPH_DUMP_FILE_RANK") == plane.rank())
    dump(settings.text("NCCL_GRAPH_DUMP_FILE"), own.graphXml);
  if (!cluster.usesNetwork()) network.reset();
  return {std::move(cluster), std::move(network)};
}

}  // namespace tutti
