#include "topo/topology_file.h"

#include "topo/xml_file.h"

namespace tutti::topo {
namespace {

// Refuses a file with more devices than a real machine has. Paths are found for every pair, so the cost is quadratic.
void checkSize(const XmlFile& file, const Node& node) {
  const auto check = [&](size_t count, size_t limit, const char* what) {
    if (count <= limit) return;
    throw file.errorAt(file.root(), fmt::format("it has {} {}, and one node may have {}.", count, what, limit));
  };
  check(node.gpus.size(), kMaxGpus, "GPUs");
  check(node.nics.size(), 1024, "network ports");
  check(node.cpus.size(), 1024, "NUMA nodes");
  check(node.pci.size(), 4096, "PCI devices");
}

}  // namespace

Node readTopology(const XmlFile& file) {
  const Element root = file.root();
  if (!isNamed(root, "system") && !isNamed(root, "topology")) {
    throw file.errorAt(
        root, fmt::format("a topology file starts with <system> (NCCL) or <topology> (hwloc), not <{}>.{}", root.name(),
                          isNamed(root, "graphs") ? " This is a graph file." : ""));
  }
  Node node = isNamed(root, "system") ? readNcclTopology(file) : readHwlocTopology(file);
  checkSize(file, node);
  node.numberDevices();
  return node;
}

Node readTopologyFile(const std::string& path) { return readTopology(XmlFile(path)); }

}  // namespace tutti::topo
