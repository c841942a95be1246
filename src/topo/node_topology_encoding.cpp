// Encodes a NodeTopology, so that the rank that discovered it can send it to the others, and the OwnDevices that it
// needs from them.
#include <utility>
#include <vector>

#include "base/wire.h"
#include "topo/node_topology.h"

namespace tutti::topo {

static auto wireFields(Channel& self) { return std::tie(self.entry, self.order, self.exit); }

static auto wireFields(Graph& self) {
  return std::tie(self.shape, self.channels, self.speedIntra, self.speedInter, self.latencyInter, self.typeIntra,
                  self.typeInter);
}

static auto wireFields(NodeTopology::Reach& self) { return std::tie(self.type, self.bandwidth, self.direct); }

static auto wireFields(NodeTopology::Rank& self) {
  return std::tie(self.gpu, self.sm, self.numa, self.cores, self.peers, self.nics, self.nearestNics,
                  self.nvlinkBandwidth);
}

// All but the ranks, which travel as RankRuns.
static auto wireFields(NodeTopology& self) {
  return std::tie(self.trivial, self.standIns, self.nics, self.ring, self.tree, self.topologyXml, self.graphXml);
}

// Of the devices, only what a driver or sysfs gives travels, and no index into a Node.
static auto wireFields(PciDevice& self) {
  return std::tie(self.busId, self.classCode, self.vendor, self.device, self.subsystemVendor, self.subsystemDevice,
                  self.uplink.gigatransfers, self.uplink.width);
}

static auto wireFields(NvLinks& self) { return std::tie(self.end, self.target, self.count); }

static auto wireFields(DriverGpu& self) {
  return std::tie(self.pci, self.gpu.sm, self.gpu.nvlinks, self.gpu.c2cLinks, self.gpu.c2cSpeed);
}

static auto wireFields(SystemPort& self) {
  return std::tie(self.nic.name, self.nic.port, self.nic.speed, self.nic.guid, self.nic.gdr, self.nic.rdma,
                  self.nic.idle, self.busId, self.numa);
}

static auto wireFields(OwnDevices& self) { return std::tie(self.gpu, self.ports, self.pluginPorts); }

namespace {

// Consecutive ranks that are equal. Each rank lists all its peers, so without this run-length coding hundreds of host
// ranks would cost their number squared.
struct RankRun {
  NodeTopology::Rank rank;
  uint32_t length;

  friend auto wireFields(RankRun& self) { return std::tie(self.rank, self.length); }
};

using EncodedTopology = std::pair<NodeTopology, std::vector<RankRun>>;

// A short message can describe long runs, so their expansion has a limit of its own. It allows over 5000 ranks a node.
constexpr size_t kMaxExpandedEntries = size_t{1} << 25;

size_t entriesOf(const NodeTopology::Rank& rank) {
  constexpr size_t kFixedFields = 8;
  return kFixedFields + rank.cores.size() + rank.peers.size() + rank.nics.size() + rank.nearestNics.size();
}

}  // namespace

std::string encode(const NodeTopology& topology) {
  std::vector<RankRun> runs;
  for (const NodeTopology::Rank& rank : topology.ranks) {
    if (runs.empty() || runs.back().rank != rank) runs.push_back({rank, 0});
    ++runs.back().length;
  }
  return wire::encode(std::pair(topology, std::move(runs)));
}

NodeTopology decodeTopology(std::string_view bytes) {
  auto decoded = wire::decode<EncodedTopology>(bytes);
  NodeTopology topology = std::move(decoded.first);
  size_t entries = 0;
  for (const RankRun& run : decoded.second) {
    entries += run.length * entriesOf(run.rank);
    wire::require(entries <= kMaxExpandedEntries, "a node has too many ranks");
    topology.ranks.insert(topology.ranks.end(), run.length, run.rank);
  }
  return topology;
}

std::string encode(const OwnDevices& devices) { return wire::encode(devices); }

OwnDevices decodeOwnDevices(std::string_view bytes) { return wire::decode<OwnDevices>(bytes); }

}  // namespace tutti::topo
