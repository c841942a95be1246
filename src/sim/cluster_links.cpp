#include "sim/cluster_links.h"

#include <algorithm>
#include <map>
#include <set>

#include "plan/wires.h"

namespace tutti {
namespace {

// What the way up to a spine and down again adds, in microseconds. It is assumed.
constexpr double kSpineLatency = 0.6;

Resource resourceOf(topo::LinkKind kind) {
  switch (kind) {
    case topo::LinkKind::pcie: return Resource::pcie;
    case topo::LinkKind::port: return Resource::nic;
    case topo::LinkKind::nvlink:
    case topo::LinkKind::nvSwitch: return Resource::nvlink;
    default: return Resource::cpuLink;
  }
}

}  // namespace

void addUse(std::vector<FlowNetwork::Use>& uses, FlowNetwork::Use use) {
  const auto known = std::ranges::find(uses, use.link, &FlowNetwork::Use::link);
  if (known == uses.end()) return uses.push_back(use);
  known->load += use.load;
}

// A node has the links of its paths, and then a proxy for each GPU, which limits only TCP. Each leaf has a link up and
// one down.
ClusterLinks::ClusterLinks(const ModelledJob& job, const Routing& routing, const topo::Paths& paths,
                           const Fabric& fabric, const Fold& fold, const std::optional<SlowLink>& slowLink)
    : job_(job),
      routing_(routing),
      paths_(paths),
      fabric_(fabric),
      fold_(fold),
      linksOfNode_(static_cast<int>(paths.links.size()) + paths.gpuCount()) {
  const double efficiency = nvlinkEfficiency(job.topology.topologyOf(0).ranks[0].sm);
  for (int node = 0; node < fold.playedNodes; ++node) {
    for (const topo::Link& link : paths.links)
      add(resourceOf(link.kind), link.capacity * (resourceOf(link.kind) == Resource::nvlink ? efficiency : 1));
    for (int gpu = 0; gpu < paths.gpuCount(); ++gpu) add(Resource::proxy, kLoopbackTcpSpeed);
  }
  firstUplink_ = static_cast<int>(capacities_.size());
  const auto addLeaf = [&](double speedOfNics) {
    for (int direction = 0; direction < 2; ++direction) add(Resource::uplink, speedOfNics / fabric.oversubscription);
  };
  double speedOfNode = 0;
  for (const topo::Nic& nic : job.machine.value().node.nics) {
    speedOfNode += nic.bandwidth();
    if (fabric.kind == Fabric::Kind::rails) addLeaf(fold.playedNodes * nic.bandwidth());
  }
  for (int node = 0; fabric.kind == Fabric::Kind::fatTree && node < fold.playedNodes; node += fabric.nodesOnLeaf)
    addLeaf(fabric.nodesOnLeaf * speedOfNode);
  if (slowLink) slowDown(*slowLink);
}

void ClusterLinks::add(Resource kind, double gigabytesPerSecond) {
  kinds_.push_back(kind);
  capacities_.push_back(1000 * gigabytesPerSecond);
}

void ClusterLinks::slowDown(const SlowLink& slow) {
  const int gpu = gpuOf(slow.rank);
  std::set<int> links;
  const auto addEnds = [&](const topo::Route& leaving, const topo::Route& arriving) {
    if (!leaving.hops.empty()) links.insert({leaving.hops.front().link, arriving.hops.back().link});
  };
  for (int peer = 0; slow.kind != Resource::nic && peer < paths_.gpuCount(); ++peer)
    addEnds(paths_.gpuToGpu[gpu][peer].used, paths_.gpuToGpu[peer][gpu].used);
  if (paths_.nicCount() > 0) {
    const int nic = paths_.nearestNics(gpu)[0];
    addEnds(paths_.gpuToNic[gpu][nic].used, paths_.nicToGpu[nic][gpu].used);
    addEnds(paths_.nicToGpu[nic][gpu].used, paths_.gpuToNic[gpu][nic].used);
  }
  std::erase_if(links, [&](int link) { return kinds_[link] != slow.kind; });
  if (links.empty()) {
    throw Error(ncclInvalidUsage,
                fmt::format("Rank {} has no {} to slow down.", slow.rank, kResourceNames[static_cast<int>(slow.kind)]));
  }
  for (const int link : links) capacities_[firstLinkOf(slow.rank) + link] *= slow.share;
}

int ClusterLinks::firstLinkOf(int rank) const { return job_.topology.nodeOf(fold_.image(rank, rank)) * linksOfNode_; }

void ClusterLinks::addRoute(std::vector<FlowNetwork::Use>& uses, int rank, const topo::Route& route,
                            bool isBetweenGpus) const {
  for (const topo::Route::Hop& hop : route.hops) {
    const double efficiency = isBetweenGpus && kinds_[hop.link] == Resource::pcie ? kPcieEfficiency : 1;
    addUse(uses, {firstLinkOf(rank) + hop.link, hop.load / efficiency});
  }
}

void ClusterLinks::crossFabric(Wiring& wiring, int sender, int fromNic, int receiver, int toNic) const {
  if (fabric_.kind == Fabric::Kind::oneSwitch) return;
  const auto leafOf = [&](int rank, int nic) {
    return fabric_.kind == Fabric::Kind::rails ? nic : job_.topology.nodeOf(rank) / fabric_.nodesOnLeaf;
  };
  if (leafOf(sender, fromNic) == leafOf(receiver, toNic)) return;
  addUse(wiring.byNetwork, {firstUplink_ + 2 * leafOf(fold_.image(sender, sender), fromNic), 1});
  addUse(wiring.byNetwork, {firstUplink_ + 2 * leafOf(fold_.image(receiver, receiver), toNic) + 1, 1});
  wiring.extraLatency += kSpineLatency;
}

Wiring ClusterLinks::wiringOnOneRail(int sender, int receiver, int linkGroup, int channel) const {
  const ChannelSet only = ChannelSet::range(channel, 1);
  const LinkRoute route = routing_.route(sender, {linkGroup, receiver, true}, only);
  Wiring wiring;
  if (route.transport != Transport::network) {
    const topo::Route& used = paths_.gpuToGpu[gpuOf(sender)][gpuOf(receiver)].used;
    if (!used.hops.empty()) wiring.path = used.type <= topo::PathType::nvb ? Wiring::Path::nvlink : Wiring::Path::pcie;
    addRoute(wiring.byStores, sender, used, true);
    return wiring;
  }
  if (paths_.nicCount() == 0) throw Error(ncclInvalidUsage, fmt::format("{} lists no network port.", job_.source));
  wiring.path = Wiring::Path::network;
  const int fromGpu = gpuOf(route.relay.value_or(sender));
  const int fromNic = (route.relay ? route.nicsOfRelay : route.nics)[0];
  const int toNic = routing_.route(receiver, {linkGroup, sender, false}, only).nics[0];
  addRoute(wiring.byStores, sender, paths_.gpuToGpu[gpuOf(sender)][fromGpu].used, true);
  addRoute(wiring.byNetwork, sender, paths_.gpuToNic[fromGpu][fromNic].used, false);
  addRoute(wiring.byNetwork, receiver, paths_.nicToGpu[toNic][gpuOf(receiver)].used, false);
  if (!job_.topology.networkIsRdma())
    addUse(wiring.byNetwork, {firstLinkOf(sender) + static_cast<int>(paths_.links.size()) + gpuOf(sender), 1});
  wiring.extraLatency = job_.machine.value().node.nics[fromNic].latency;
  crossFabric(wiring, sender, fromNic, receiver, toNic);
  return wiring;
}

// The links that the rails use at the same place on their ways are alike, and the lowest stands for them.
std::optional<ClusterLinks::Uses> ClusterLinks::foldUses(const std::vector<Wiring>& rails, Uses Wiring::*part) const {
  const Uses& first = rails[0].*part;
  const auto hasOtherLength = [&](const Wiring& rail) { return (rail.*part).size() != first.size(); };
  if (std::ranges::any_of(rails, hasOtherLength)) return std::nullopt;
  Uses folded;
  for (size_t place = 0; place < first.size(); ++place) {
    std::map<int, size_t> users;
    for (const Wiring& rail : rails) {
      const FlowNetwork::Use& use = (rail.*part)[place];
      if (use.load != first[place].load || capacities_[use.link] != capacities_[first[place].link]) return std::nullopt;
      ++users[use.link];
    }
    const size_t count = users.begin()->second;
    if (std::ranges::any_of(users, [&](const auto& each) { return each.second != count; })) return std::nullopt;
    addUse(folded, {users.begin()->first, first[place].load * static_cast<double>(count)});
  }
  return folded;
}

std::optional<Wiring> ClusterLinks::wiringOf(int sender, int receiver, int linkGroup, int channel) const {
  Wiring wiring = wiringOnOneRail(sender, receiver, linkGroup, channel);
  if (fold_.rails == Fold::Rails::apart) return wiring;
  std::vector rails = {wiring};
  for (int places = 1; places < fold_.ranksOnNode; ++places) {
    rails.push_back(wiringOnOneRail(fold_.turned(sender, places), fold_.turned(receiver, places), linkGroup,
                                    fold_.turnedChannel(channel, places)));
    if (rails.back().path != wiring.path || rails.back().extraLatency != wiring.extraLatency) return std::nullopt;
  }
  const std::optional<Uses> byStores = foldUses(rails, &Wiring::byStores);
  const std::optional<Uses> byNetwork = foldUses(rails, &Wiring::byNetwork);
  if (!byStores || !byNetwork) return std::nullopt;
  return Wiring{wiring.path, *byStores, *byNetwork, wiring.extraLatency};
}

}  // namespace tutti
