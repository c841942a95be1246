// Writes the topology report for a terminal: the tree of devices, the matrix of paths, and the channels.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "common/wording.h"
#include "tutti/topo/topo_report.h"

namespace tutti::cli {
namespace {

using namespace topo;

std::string treeText(const TopoItem& item, const std::string& indent) {
  std::string text = item.name + (item.detail.empty() ? "" : "  " + item.detail);
  text += item.uplink > 0 ? fmt::format("  [PCIe {:.3g} GB/s]\n", item.uplink) : "\n";
  for (const TopoItem& child : item.children) {
    const bool last = &child == &item.children.back();
    text += indent + (last ? "`- " : "|- ") + treeText(child, indent + (last ? "   " : "|  "));
  }
  return text;
}

std::string matrixText(const TopoReport& report) {
  const Paths& paths = report.paths;
  const auto cell = [](const std::string& text) { return fmt::format(" {:>5}", text); };
  std::string text(5, ' ');
  for (int gpu = 0; gpu < paths.gpuCount(); ++gpu) text += cell(fmt::format("GPU{}", gpu));
  for (int nic = 0; nic < paths.nicCount(); ++nic) text += cell(fmt::format("NIC{}", nic));
  text += cell("NUMA") + "\n";
  for (int gpu = 0; gpu < paths.gpuCount(); ++gpu) {
    text += fmt::format("GPU{:<2}", gpu);
    for (const Path& path : paths.gpuToGpu[gpu]) {
      text += cell(path.shortest.type == PathType::loc ? "X" : nameOf(path.shortest.type));
    }
    for (const Path& path : paths.gpuToNic[gpu]) text += cell(nameOf(path.shortest.type));
    const int numa = report.node.cpus[report.node.cpuOf(report.node.gpus[gpu])].numa;
    text += cell(numa == kNone ? "-" : std::to_string(numa)) + "\n";
  }
  return text +
         "NVL: NVLink. NVB: NVLink by way of another GPU. PIX: one PCIe switch. PXB: several switches.\n"
         "P2C: C2C, then PCIe. PHB: through a CPU. SYS: across NUMA nodes.\n";
}

std::string graphText(const TopoReport& report, const Graph& graph) {
  std::string text = summaryOf(graph) + "\n";
  for (size_t index = 0; index < graph.channels.size(); ++index) {
    text += fmt::format("{:>4}:", index);
    const char* separator = " ";
    for (const ChannelHop& hop : hopsOf(report, graph.shape, graph.channels[index])) {
      text += std::exchange(separator, " > ") + hop.name;
    }
    text += "\n";
  }
  return text;
}

}  // namespace

std::string toText(const TopoReport& report) {
  const Node& node = report.node;
  std::string text = fmt::format("{}: {}, {}, {}\n\n", printable(report.source), counted(node.cpus.size(), "NUMA node"),
                                 counted(node.gpus.size(), "GPU"), counted(node.nics.size(), "network port"));
  for (const TopoItem& root : treeOf(node)) text += treeText(root, "");
  if (node.gpus.empty() && std::ranges::count(node.pci, 0U, &PciDevice::classCode) > 0) {
    text += "\nSome devices have no class. On their own machine this fills it in: NCCL_TOPO_FILE=FILE tutti topo\n";
  }
  if (node.gpus.empty()) return text + "\nNo GPU is known, so there are no paths or channels.\n";
  text += fmt::format("\n{}\nChannels for a job of {}\n", matrixText(report), counted(report.nodes, "node"));
  if (report.nodes > 1 && std::ranges::all_of(node.nics, &Nic::idle)) {
    text += "No network port is known, so these are the channels of one node.\n";
  }
  text += graphText(report, report.graphs.ring) + graphText(report, report.graphs.tree);
  return text + fmt::format("Paths and channels took {:.1f} ms.\n", report.searchMilliseconds);
}

}  // namespace tutti::cli
