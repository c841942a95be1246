#include "topo/paths.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "topo/pci_ids.h"

namespace tutti::topo {
namespace {

using enum PathType;

// The bandwidths in this file are those of NCCL's model: what a collective achieves, somewhat below the raw signalling
// rate.
constexpr double kLocalBandwidth = 5000;
// P2P through an Intel CPU loads the PCIe links by 20% more than the data itself.
constexpr double kIntelP2pLoad = 1.2;

// Returns the GB/s of one NVLink of a GPU with this compute capability.
double nvlinkBandwidth(int sm) {
  if (sm >= 100) return 40.1;
  if (sm >= 90) return 20.6;
  if (sm == 86) return 12;
  if (sm == 60) return 18;
  return 20;
}

// Returns the GB/s between two NUMA nodes.
double interCpuBandwidth(const Cpu& cpu) {
  if (cpu.arch.starts_with("ppc64")) return 32;
  if (cpu.isAmd()) return 16;
  if (cpu.isIntel() && cpu.family == 6) {
    if (cpu.model >= 207) return 40;  // Emerald Rapids
    if (cpu.model >= 143) return 22;  // Sapphire Rapids
    if (cpu.model >= 85) return 10;   // Skylake
  }
  return 6;
}

// Returns the GT/s of the PCIe generation that a GPU with this compute capability was built for.
double nativeGigatransfers(int sm) {
  if (sm >= 90) return 32;
  if (sm >= 80) return 16;
  return 8;
}

int countLinks(const Gpu& gpu, NvLinks::End end, std::optional<BusId> target = {}) {
  int count = 0;
  for (const NvLinks& links : gpu.nvlinks) {
    if (links.end == end && links.target == target.value_or(links.target)) count += links.count;
  }
  return count;
}

// One end of a route. Exactly one of `gpu` and `nic` is set.
struct Endpoint {
  int gpu = kNone;
  int nic = kNone;
  int pci = kNone;
  int cpu = kNone;
};

// Builds routes. Each link is appended to `links` when a route first uses it, so routes that share a link share its
// index.
class Router {
 public:
  Router(const Node& node, std::vector<Link>& links) : node_(node), links_(links) {
    for (size_t index = 0; index < node.pci.size(); ++index) {
      const PciDevice& device = node.pci[index];
      const bool merges = device.parent != kNone && areOneSwitch(node.pci[device.parent], device);
      canonical_.push_back(merges ? canonical_[device.parent] : static_cast<int>(index));
    }
    // The PCI functions of one adapter share its uplink, so they are all mapped to the first of them.
    std::map<std::pair<int, BusId>, int> adapters;
    for (const Nic& nic : node.nics) {
      if (nic.pci == kNone) continue;
      const PciDevice& function = node.pci[nic.pci];
      canonical_[nic.pci] = adapters.emplace(std::pair(function.parent, function.busId >> 4), nic.pci).first->second;
    }
  }

  Endpoint gpu(int index) const {
    return {.gpu = index, .pci = node_.gpus[index].pci, .cpu = node_.cpuOf(node_.gpus[index])};
  }
  Endpoint nic(int index) const {
    return {.nic = index, .pci = node_.nics[index].pci, .cpu = node_.cpuOf(node_.nics[index])};
  }

  Route shortest(const Endpoint& from, const Endpoint& to) {
    if (from.gpu != kNone && to.gpu != kNone) {
      if (from.gpu == to.gpu) return {loc, kLocalBandwidth};
      if (std::optional<Route> route = overNvlink(from.gpu, to.gpu)) return *route;
      if (std::optional<Route> route = throughAnotherGpu(from.gpu, to.gpu)) return *route;
    }
    std::vector<int> rising = branchOf(from);
    std::vector<int> falling = branchOf(to);
    if (rising.empty() || falling.empty() || rising.back() != falling.back()) return throughHost(from, to, true);
    while (!rising.empty() && !falling.empty() && rising.back() == falling.back()) {
      rising.pop_back();
      falling.pop_back();
    }
    Route route{rising.size() + falling.size() <= 2 ? pix : pxb, kLocalBandwidth};
    addBranch(route, from, rising, Direction::up);
    addBranch(route, to, falling, Direction::down);
    return route;
  }

  // Returns the route up to the CPU and down again. With `isP2p` the data passes through the host bridge, and otherwise
  // it is staged in host memory.
  Route throughHost(Endpoint from, Endpoint to, bool isP2p) {
    if (from.cpu == kNone) from.cpu = to.cpu;
    if (to.cpu == kNone) to.cpu = from.cpu;
    const bool betweenGpus = from.gpu != kNone && to.gpu != kNone;
    const double load = isP2p && betweenGpus && node_.cpus[from.cpu].isIntel() ? kIntelP2pLoad : 1;
    const bool overC2c = !betweenGpus && node_.gpus[std::max(from.gpu, to.gpu)].c2cLinks > 0;
    Route route{overC2c ? p2c : phb, kLocalBandwidth};
    if (from.cpu != to.cpu) route.type = sys;
    addPathToCpu(route, from, Direction::up, load);
    if (from.cpu != to.cpu) add(route, {LinkKind::interCpu, from.cpu, to.cpu}, interCpuBandwidth(node_.cpus[from.cpu]));
    addPathToCpu(route, to, Direction::down, load);
    return route;
  }

 private:
  enum Direction { up, down };
  using Key = std::tuple<LinkKind, int, int>;

  void add(Route& route, const Key& key, double bandwidth, double load = 1, double capacity = 0) {
    const auto [entry, isNew] = indexes_.emplace(key, links_.size());
    if (isNew) links_.push_back({bandwidth, std::max(bandwidth, capacity), std::get<LinkKind>(key)});
    route.hops.push_back({entry->second, load});
    route.bandwidth = std::min(route.bandwidth, bandwidth);
  }

  // Returns the endpoint's PCI device and the switches above it, from the bottom up.
  std::vector<int> branchOf(const Endpoint& end) const {
    std::vector<int> branch;
    for (int at = end.pci; at != kNone; at = node_.pci[canonical_[at]].parent) branch.push_back(canonical_[at]);
    return branch;
  }

  // Adds the PCIe uplink of each device of a branch to the route, and also the network port if the endpoint is a NIC.
  void addBranch(Route& route, const Endpoint& end, std::vector<int> branch, Direction direction, double load = 1) {
    const auto addPort = [&] { add(route, {LinkKind::port, end.nic, direction}, node_.nics[end.nic].bandwidth()); };
    if (end.nic != kNone && direction == Direction::up) addPort();
    if (direction == Direction::down) std::ranges::reverse(branch);
    for (const int device : branch) {
      PcieLink link = node_.pci[device].uplink;
      const double bandwidth = link.bandwidth();
      // If a virtual machine hides the speed of a GPU's own link, one channel gets the cautious default of 8 GT/s. All
      // channels together may use the speed of the PCIe generation that the GPU was built for.
      if (link.gigatransfers == 0 && end.gpu != kNone && device == end.pci) {
        link.gigatransfers = nativeGigatransfers(node_.gpus[end.gpu].sm);
      }
      add(route, {LinkKind::pcie, device, direction}, bandwidth, load, link.bandwidth());
    }
    if (end.nic != kNone && direction == Direction::down) addPort();
  }

  void addPathToCpu(Route& route, const Endpoint& end, Direction direction, double load) {
    if (end.gpu != kNone) {
      const Gpu& gpu = node_.gpus[end.gpu];
      const double bandwidth = std::max(gpu.c2cLinks * (gpu.c2cSpeed / 1000.0),
                                        countLinks(gpu, NvLinks::End::cpu) * nvlinkBandwidth(gpu.sm));
      if (bandwidth > 0) return add(route, {LinkKind::gpuToCpu, end.gpu, direction}, bandwidth);
    }
    addBranch(route, end, branchOf(end), direction, load);
  }

  // Returns the GB/s of the NVLinks that join two GPUs directly. A container may show a link from only one of its ends,
  // so the larger count is taken.
  double directBandwidth(int from, int to) const {
    const Gpu& a = node_.gpus[from];
    const Gpu& b = node_.gpus[to];
    const int count = std::max(countLinks(a, NvLinks::End::gpu, node_.busIdOf(b)),
                               countLinks(b, NvLinks::End::gpu, node_.busIdOf(a)));
    return count * nvlinkBandwidth(std::max(a.sm, b.sm));
  }

  double switchBandwidth(int gpu) const {
    return countLinks(node_.gpus[gpu], NvLinks::End::nvSwitch) * nvlinkBandwidth(node_.gpus[gpu].sm);
  }

  std::optional<Route> overNvlink(int from, int to) {
    const double direct = directBandwidth(from, to);
    Route route{nvl, kLocalBandwidth};
    if (std::min(switchBandwidth(from), switchBandwidth(to)) > direct) {
      add(route, {LinkKind::nvSwitch, from, Direction::up}, switchBandwidth(from));
      add(route, {LinkKind::nvSwitch, to, Direction::down}, switchBandwidth(to));
    } else if (direct > 0) {
      add(route, {LinkKind::nvlink, from, to}, direct);
    } else {
      return std::nullopt;
    }
    return route;
  }

  std::optional<Route> throughAnotherGpu(int from, int to) {
    int best = kNone;
    double widest = 0;
    for (int middle = 0; middle < std::ssize(node_.gpus); ++middle) {
      const double bandwidth = std::min(directBandwidth(from, middle), directBandwidth(middle, to));
      if (bandwidth > widest) std::tie(best, widest) = std::pair(middle, bandwidth);
    }
    if (best == kNone) return std::nullopt;
    Route route{nvb, kLocalBandwidth};
    add(route, {LinkKind::nvlink, from, best}, directBandwidth(from, best));
    add(route, {LinkKind::nvlink, best, to}, directBandwidth(best, to));
    return route;
  }

  const Node& node_;
  std::vector<Link>& links_;
  std::map<Key, int> indexes_;
  // For each PCI device, the one that represents its chip in routes. That is usually the device itself.
  std::vector<int> canonical_;
};

Path findPath(Router& router, const Endpoint& from, const Endpoint& to, PathType level) {
  Path path{.shortest = router.shortest(from, to)};
  path.direct = allows(level, path.shortest.type);
  path.used = path.direct || path.shortest.type == loc ? path.shortest : router.throughHost(from, to, false);
  return path;
}

}  // namespace

Paths::Paths(const Node& node, const Levels& levels, const std::set<std::pair<int, int>>& withoutP2p)
    : gpuToGpu(node.gpus.size()), gpuToNic(node.gpus.size()), nicToGpu(node.nics.size()) {
  const bool smallAmd = node.gpus.size() <= 2 && !node.cpus.empty() && node.cpus.front().isAmd();
  const PathType p2p = levels.p2p.value_or(smallAmd ? sys : pxb);
  Router router(node, links);
  for (int gpu = 0; gpu < gpuCount(); ++gpu) {
    for (int peer = 0; peer < gpuCount(); ++peer) {
      const PathType level = withoutP2p.contains(std::minmax(gpu, peer)) ? loc : p2p;
      gpuToGpu[gpu].push_back(findPath(router, router.gpu(gpu), router.gpu(peer), level));
    }
    for (int nic = 0; nic < nicCount(); ++nic) {
      const bool capable = node.gpus[gpu].gdr.value_or(true) && node.nics[nic].gdr.value_or(true);
      const PathType gdr = capable ? levels.gdr.value_or(p2c) : loc;
      gpuToNic[gpu].push_back(findPath(router, router.gpu(gpu), router.nic(nic), gdr));
      nicToGpu[nic].push_back(findPath(router, router.nic(nic), router.gpu(gpu), gdr));
    }
  }
  channelLimit = std::ranges::all_of(node.gpus, [](const Gpu& gpu) { return gpu.sm >= 100; }) ? 48 : 24;
}

void Paths::disconnect(int gpu, int nic) {
  for (Path* path : {&gpuToNic[gpu][nic], &nicToGpu[nic][gpu]}) {
    path->shortest.type = path->used.type = dis;
    path->direct = false;
  }
}

std::vector<int> Paths::nearestNics(int gpu) const {
  const auto distance = [](const Path& path) { return std::pair(path.shortest.type, -path.shortest.bandwidth); };
  const std::vector<Path>& paths = gpuToNic[gpu];
  const auto best = std::ranges::min_element(paths, {}, distance);
  std::vector<int> nearest;
  for (int nic = 0; nic < nicCount(); ++nic) {
    if (distance(paths[nic]) == distance(*best)) nearest.push_back(nic);
  }
  return nearest;
}

}  // namespace tutti::topo
