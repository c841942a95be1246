#include "comm/engine.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "device/backend.h"

namespace tutti {
namespace {

// A program makes communicators of many kinds, so a file that lacks this one is no error.
Tuning loadTuning(const Engine::Setup& setup, const ClusterTopology& map) {
  Tuning tuning = Tuning::read(setup.settings.text("TUTTI_TUNING_FILE"));
  if (tuning.path.empty()) return tuning;
  tuning.requireDevice(modelOf(setup.device.info()));
  if (setup.plane.rank() > 0 || setup.plane.size() == 1) return tuning;
  const std::string job = map.describe();
  const std::string miss =
      fmt::format("The tuning file {} has no times for this job ({}), so the cost model decides.", tuning.path, job);
  if (tuning.jobs.contains(job)) {
    logInfo(Subsystem::init, "The tuning file {} has times for this job ({})", tuning.path, job);
  } else if (isFirstMention(miss)) {
    logWarning(miss);
  }
  return tuning;
}

}  // namespace

Engine::Engine(DiscoveredCluster cluster, const Setup& setup)
    : release{setup.device},
      rank(setup.plane.rank()),
      trace(Trace::open(setup.settings, setup.plane.id(), rank, setup.plane.size())),
      map(std::move(cluster.map)),
      links(
          {setup.device, setup.plane, setup.settings, map.peerTable().peers,
           std::bind_front(&ClusterTopology::route, &map, rank), map.placement(rank), map.channels(), setup.interrupt},
          std::move(cluster.network)),
      planner(map, setup.settings, loadTuning(setup, map)),
      registrations(setup.device, setup.plane, map),
      executor(makeExecutor({setup.device, setup.settings, links.format(Traffic::ring), links.format(Traffic::direct),
                             setup.plane.size(), rank, map.channels(), map.placement(rank), trace.get(), links.proxy(),
                             setup.device.info().backend == Backend::host ? setup.interrupt : setup.stop,
                             setup.onFailure, setup.interrupt})),
      builder(setup.device, planner, *executor, links, registrations, rank, trace.get()) {}

void Engine::logLayout(const void* handle) const {
  if (!logsInfo(Subsystem::init) && !logsInfo(Subsystem::graph)) return;
  const ChannelGraphs& layout = planner.layout();
  for (const std::vector<int>& node : map.peerTable().nodes) {
    const auto local = std::ranges::find(node, rank);
    if (local == node.end()) continue;
    writeInfo(fmt::format("comm {} rank {} nRanks {} nNodes {} localRanks {} localRank {} MNNVL 0", handle, rank,
                          layout.ranks(), map.peerTable().nodes.size(), node.size(), local - node.begin()));
  }
  std::string trees = "Trees";
  for (int channel = 0; channel < map.channels(); ++channel) {
    if (rank == 0)
      writeInfo(fmt::format("Channel {:02}/{:02} : {}", channel, map.channels(), fmt::join(layout.ring(channel), " ")));
    const Tree tree = layout.tree(channel);
    std::vector<int> children = tree.children(rank);
    children.resize(3, Tree::kNone);
    trees += fmt::format(" [{}] {}->{}->{}", channel, fmt::join(children, "/"), rank, tree.parent(rank));
  }
  writeInfo(trees);
}

void Engine::logConnected(const WorkList& list) {
  const unsigned fresh = list.algorithms & ~connectedAlgorithms;
  connectedAlgorithms |= fresh;
  if ((fresh & bitOf(Algorithm::ring)) != 0)
    logInfo(Subsystem::init, "Connected all rings, use ring PXN 0 GDR {:d}", links.usesGpuDirect());
  if ((fresh & bitOf(Algorithm::tree)) != 0) logInfo(Subsystem::init, "Connected all trees");
}

}  // namespace tutti
