// Writes the topology report as JSON. docs/topology.md lists its fields.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "tutti/topo/topo_report.h"

namespace tutti::cli {
namespace {

using namespace topo;
using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;

std::string dump(const Json& json, int indent) { return json.dump(indent, ' ', false, Json::error_handler_t::replace); }

Json orNull(int number, int unknown = kNone) { return number == unknown ? Json() : Json(number); }

template <class Items, class Describe>
Json listOf(const Items& items, const Describe& describe) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(describe(item));
  return list;
}

template <class Describe>
Json matrixOf(const std::vector<std::vector<Path>>& table, const Describe& describe) {
  return listOf(table, [&](const std::vector<Path>& row) { return listOf(row, describe); });
}

Json describeGpu(const Node& node, const Gpu& gpu) {
  int nvlinks = 0;
  for (const NvLinks& links : gpu.nvlinks) nvlinks += links.count;
  return {{"bus_id", formatBusId(node.busIdOf(gpu))},
          {"dev", gpu.dev},
          {"sm", orNull(gpu.sm, 0)},
          {"numa", orNull(node.cpus[node.cpuOf(gpu)].numa)},
          {"pcie_bandwidth", node.pci[gpu.pci].uplink.bandwidth()},
          {"nvlinks", nvlinks}};
}

Json describeNic(const Node& node, const Nic& nic) {
  const int cpu = node.cpuOf(nic);
  return {{"name", nic.name},
          {"port", nic.port},
          {"bus_id", nic.pci == kNone ? Json() : Json(formatBusId(node.pci[nic.pci].busId))},
          {"numa", orNull(cpu == kNone ? kNone : node.cpus[cpu].numa)},
          {"speed_mbps", nic.guessed || nic.speed <= 0 ? Json() : Json(nic.speed)},
          {"bandwidth", nic.bandwidth()},
          {"used", !nic.idle}};
}

void addGraph(Json& json, const std::string& name, const Graph& graph) {
  json[name + "s"] = listOf(graph.channels, [](const Channel& channel) { return channel.order; });
  json[name + "_nics"] = listOf(graph.channels, [](const Channel& channel) {
    return channel.entry == kNone ? Json() : Json::array({channel.entry, channel.exit});
  });
  json[name + "_speed"] = graph.speedIntra;
  json[name + "_bandwidth"] = graph.bandwidth();
}

}  // namespace

std::string toJson(const TopoReport& report) {
  const Node& node = report.node;
  const auto typeOf = [](const Path& path) { return nameOf(path.shortest.type); };
  const auto bandwidthOf = [](const Path& path) {
    return path.shortest.hops.empty() ? Json() : Json(path.shortest.bandwidth);
  };
  const auto isDirect = [](const Path& path) { return path.direct; };
  Json json = {{"version", kVersion}, {"source", report.source}, {"nodes", report.nodes}};
  json["numa_nodes"] = listOf(node.cpus, [](const Cpu& cpu) {
    return Json{{"id", orNull(cpu.numa)}, {"cpus", cpu.cores}};
  });
  json["gpus"] = listOf(node.gpus, [&](const Gpu& gpu) { return describeGpu(node, gpu); });
  json["nics"] = listOf(node.nics, [&](const Nic& nic) { return describeNic(node, nic); });
  json["gpu_paths"] = matrixOf(report.paths.gpuToGpu, typeOf);
  json["gpu_bandwidths"] = matrixOf(report.paths.gpuToGpu, bandwidthOf);
  json["p2p"] = matrixOf(report.paths.gpuToGpu, isDirect);
  json["nic_paths"] = matrixOf(report.paths.gpuToNic, typeOf);
  json["nic_bandwidths"] = matrixOf(report.paths.gpuToNic, bandwidthOf);
  json["gdr"] = matrixOf(report.paths.gpuToNic, isDirect);
  addGraph(json, "ring", report.graphs.ring);
  addGraph(json, "tree", report.graphs.tree);
  return dump(json, 1) + "\n";
}

}  // namespace tutti::cli
