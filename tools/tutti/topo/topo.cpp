#include "tutti/topo/topo.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/files.h"
#include "base/process.h"
#include "base/settings/settings.h"
#include "comm/config.h"
#include "common/wording.h"
#include "topo/graph_file.h"
#include "topo/node_topology.h"
#include "topo/topology_file.h"
#include "tutti/topo/topo_report.h"

namespace tutti::cli {
namespace {

using namespace topo;

// Reads the environment as a communicator would, so that the report shows what a job would get.
TopologyOptions topologyOptionsFor(const TopoOptions& options) {
  const Settings settings = Settings::fromEnvironment();
  TopologyOptions topology = TopologyOptions::from(settings);
  const ChannelBounds bounds = defaultChannelBounds(settings);
  topology.search.minChannels = bounds.least;
  topology.search.maxChannels = bounds.most;
  if (!options.graphFile.empty()) {
    if (access(options.graphFile.c_str(), R_OK) != 0) throw systemError("open " + options.graphFile);
    topology.graphFile = options.graphFile;
  }
  return topology;
}

// Renumbers the NICs of a graph's channels. The search counts only the NICs in use, but the report lists idle ones too.
void countIdleNics(Graph& graph, const Node& node) {
  std::vector<int> used;
  for (int nic = 0; nic < std::ssize(node.nics); ++nic) {
    if (!node.nics[nic].idle) used.push_back(nic);
  }
  for (Channel& channel : graph.channels) {
    if (channel.entry == kNone) continue;
    channel.entry = used[channel.entry];
    channel.exit = used[channel.exit];
  }
}

TopoReport buildReport(const TopoOptions& options) {
  TopologyOptions topology = topologyOptionsFor(options);
  const ModelledNode chosen =
      options.node.isGiven() ? modelNode(options.node) : ModelledNode{shortHostName(), loadMachine(topology)};
  topology.levels = chosen.levelsFrom(topology.levels);
  Node node = chosen.node;
  std::erase_if(node.gpus, [](const Gpu& gpu) { return gpu.hidden; });
  // Only this machine's tree is pruned. A file may give no device classes, and pruning would then leave nothing.
  if (!options.node.isGiven()) node.dropUnusedBranches();
  const Node usable = usablePart(node);

  const auto start = std::chrono::steady_clock::now();
  Graphs graphs = findGraphs(usable, Paths(usable, topology.levels), options.nodes > 1, topology);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;

  if (!options.topologyOutput.empty()) replaceFile(options.topologyOutput, toNcclXml(usable));
  if (!options.graphOutput.empty()) replaceFile(options.graphOutput, toGraphXml(graphs, usable));
  countIdleNics(graphs.ring, node);
  countIdleNics(graphs.tree, node);
  return {chosen.name, options.nodes, node, Paths(node, topology.levels), graphs, time.count()};
}

}  // namespace

Exit showTopology(const TopoOptions& options) {
  const TopoReport report = buildReport(options);
  if (!options.svgOutput.empty()) replaceFile(options.svgOutput, toSvg(report));
  fmt::print("{}", options.json ? toJson(report) : toText(report));
  return Exit::success;
}

}  // namespace tutti::cli
