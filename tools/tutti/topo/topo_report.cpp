#include "tutti/topo/topo_report.h"
#include "common/wording.h"

#include <fmt/format.h>

#include <map>

#include "base/text.h"
#include "topo/node_topology.h"

namespace tutti::cli {
namespace {

using namespace topo;
using Kind = TopoItem::Kind;

std::string joined(std::vector<std::string> parts) {
  std::erase(parts, "");
  return printable(fmt::format("{}", fmt::join(parts, ", ")));
}

// Formats sorted numbers as ranges, such as "0-15,32-47".
std::string rangesOf(const std::vector<int>& numbers) {
  std::string text;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", numbers[first]);
    if (last > first) text += fmt::format("-{}", numbers[last]);
  }
  return text;
}

TopoItem itemOf(const Cpu& cpu) {
  return {Kind::numa, cpu.numa == kNone ? "CPU" : fmt::format("NUMA {}", cpu.numa),
          joined({cpu.vendor.empty() ? cpu.arch : cpu.vendor, cpu.cores.empty() ? "" : "CPUs " + rangesOf(cpu.cores)})};
}

TopoItem gpuItem(const Node& node, int index) {
  const Gpu& gpu = node.gpus[index];
  std::map<std::string, int> links;
  for (const NvLinks& some : gpu.nvlinks) {
    const int peer = node.findGpu(some.target);
    const std::string end = some.end == NvLinks::End::nvSwitch ? "NVSwitch"
                            : some.end == NvLinks::End::cpu    ? "the CPU"
                            : peer == kNone || peer == index   ? "an unseen GPU"
                                                               : fmt::format("GPU{}", peer);
    links[end] += some.count;
  }
  std::vector<std::string> facts = {formatBusId(node.busIdOf(gpu)), gpu.sm > 0 ? fmt::format("sm {}", gpu.sm) : "",
                                    gpu.dev != index ? fmt::format("dev {}", gpu.dev) : "",
                                    gpu.c2cLinks > 0 ? "C2C" : "", gpu.guessed ? "known by its PCI ids only" : ""};
  for (const auto& [end, count] : links) facts.push_back(fmt::format("NV{} to {}", count, end));
  return {Kind::gpu, fmt::format("GPU{}", index), joined(facts), node.pci[gpu.pci].uplink.bandwidth(), index};
}

TopoItem nicItem(const Node& node, int index) {
  const Nic& nic = node.nics[index];
  const std::string busId = nic.pci == kNone ? "virtual" : formatBusId(node.pci[nic.pci].busId);
  const bool assumed = nic.guessed || nic.speed <= 0;
  return {
      Kind::nic, fmt::format("NIC{}", index),
      joined({busId, nic.name == busId ? "" : labelOf(node, nic),
              fmt::format("{:g} Gb/s{}", nic.bandwidth() * 8, assumed ? " assumed" : ""), nic.idle ? "not used" : ""}),
      nic.pci == kNone ? 0 : node.pci[nic.pci].uplink.bandwidth()};
}

// Returns the items below the PCIe switch `parent`. If that is kNone, it returns those directly below the NUMA node.
std::vector<TopoItem> itemsBelow(const Node& node, int cpu, int parent) {
  std::vector<TopoItem> items;
  for (int pci = 0; pci < std::ssize(node.pci); ++pci) {
    const PciDevice& device = node.pci[pci];
    if (device.cpu != cpu || device.parent != parent) continue;
    const size_t before = items.size();
    for (int gpu = 0; gpu < std::ssize(node.gpus); ++gpu) {
      if (node.gpus[gpu].pci == pci) items.push_back(gpuItem(node, gpu));
    }
    for (int nic = 0; nic < std::ssize(node.nics); ++nic) {
      if (node.nics[nic].pci == pci) items.push_back(nicItem(node, nic));
    }
    std::vector<TopoItem> children = itemsBelow(node, cpu, pci);
    if (children.empty() && items.size() > before) continue;
    const bool isSwitch = !children.empty() || device.classCode == kBridgeClass;
    items.push_back({isSwitch ? Kind::pciSwitch : Kind::other, isSwitch ? "Switch" : "Device",
                     formatBusId(device.busId), device.uplink.bandwidth(), kNone, std::move(children)});
  }
  return items;
}

}  // namespace

std::vector<TopoItem> treeOf(const Node& node) {
  std::vector<TopoItem> roots;
  for (int cpu = 0; cpu < std::ssize(node.cpus); ++cpu) {
    roots.push_back(itemOf(node.cpus[cpu]));
    roots.back().children = itemsBelow(node, cpu, kNone);
  }
  for (int index = 0; index < std::ssize(node.nics); ++index) {
    const Nic& nic = node.nics[index];
    if (nic.pci == kNone) roots[std::max(nic.cpu, 0)].children.push_back(nicItem(node, index));
  }
  return roots;
}

std::vector<ChannelHop> hopsOf(const TopoReport& report, Shape shape, const Channel& channel) {
  const auto gpuHop = [](int gpu, const Path& path) {
    return ChannelHop{Kind::gpu, fmt::format("GPU{}", gpu), path.used.type};
  };
  const Paths& paths = report.paths;
  const int first = channel.order.front();
  const int last = channel.order.back();
  const bool usesNics = channel.entry != kNone;
  std::vector<ChannelHop> hops;
  if (usesNics) hops.push_back({Kind::nic, fmt::format("NIC{}", channel.entry)});
  hops.push_back(gpuHop(first, usesNics ? paths.nicToGpu[channel.entry][first] : paths.gpuToGpu[first][first]));
  for (size_t position = 1; position < channel.order.size(); ++position) {
    hops.push_back(
        gpuHop(channel.order[position], paths.gpuToGpu[channel.order[position - 1]][channel.order[position]]));
  }
  if (shape == Shape::tree) return hops;
  if (usesNics) {
    hops.push_back({Kind::nic, fmt::format("NIC{}", channel.exit), paths.gpuToNic[last][channel.exit].used.type});
  } else if (last != first) {
    hops.push_back(gpuHop(first, paths.gpuToGpu[last][first]));
  }
  return hops;
}

std::string summaryOf(const Graph& graph) {
  const size_t count = graph.channels.size();
  const bool usesNics = count > 0 && graph.channels.front().entry != kNone;
  return fmt::format("{}: {} x {:.4g} GB/s = {:.4g} GB/s, {} between GPUs{}",
                     graph.shape == Shape::ring ? "Ring" : "Tree", counted(count, "channel"), graph.speedIntra,
                     graph.bandwidth(), nameOf(graph.typeIntra),
                     usesNics ? fmt::format(", {} to NICs", nameOf(graph.typeInter)) : "");
}

}  // namespace tutti::cli
