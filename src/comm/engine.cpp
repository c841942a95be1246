#include "comm/engine.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "device/backend.h"
#include "exec/cuda/cuda_executor.h"
#include "exec/host/host_executor.h"

namespace tutti {
namespace {

Tuning loadTuning(const Engine::Setup& setup) {
  Tuning tuning = Tuning::read(setup.settings.text("TUTTI_TUNING_FILE"));
  if (!tuning.path.empty()) tuning.requireDevice(modelOf(setup.device.info()));
  return tuning;
}

// A program makes communicators of many kinds, so a file that lacks this one is no error.
void logTuning(const std::string& path, const Planner& planner) {
  const std::string job = describeJob(planner.topology(), planner.routing());
  const std::string miss =
      fmt::format("The tuning file {} has no times for this job ({}), so the cost model decides.", path, job);
  if (planner.isTuned()) {
    logInfo(Subsystem::init, "The tuning file {} has times for this job ({})", path, job);
  } else if (isFirstMention(miss)) {
    logWarning(miss);
  }
}

LinkTable::Setup linkSetup(const Engine::Setup& setup, const Planner& planner) {
  const int rank = setup.plane.rank();
  return {.device = setup.device,
          .plane = setup.plane,
          .settings = setup.settings,
          .peers = planner.topology().peerTable().peers,
          .route = std::bind_front(&Routing::route, &planner.routing(), rank),
          .nodeNics = planner.topology().topologyOf(rank).nics,
          .placement = planner.topology().placement(rank),
          .stop = setup.interrupt};
}

std::unique_ptr<Executor> makeExecutor(const Engine::Setup& setup, const Planner& planner, Trace* trace, Proxy* proxy) {
  const Routing& routing = planner.routing();
  if (trace != nullptr && proxy != nullptr) proxy->recordOn(trace->addTracks(routing.mostBlocks(), {"proxy"}).rings);
  const std::vector<PeerInfo>& peers = planner.topology().peerTable().peers;
  std::vector<bool> sharesProcess;
  sharesProcess.reserve(peers.size());
  for (const PeerInfo& peer : peers) sharesProcess.push_back(peer.sharesProcess(peers[setup.plane.rank()]));
  const ExecutorSetup executorSetup{
      .device = setup.device,
      .settings = setup.settings,
      .format = routing.linkGroup(link_groups::kFirstAlgorithm).format,
      .allPairsFormat = routing.linkGroup(link_groups::kAllPairs).format,
      .ranks = setup.plane.size(),
      .rank = setup.plane.rank(),
      .sharesProcess = std::move(sharesProcess),
      .blocks = routing.mostBlocks(),
      .placement = planner.topology().placement(setup.plane.rank()),
      .trace = trace,
      .proxy = proxy,
      // A host call can return an error at once. A kernel stays on its stream until the abort.
      .stop = setup.device.info().backend == Backend::host ? setup.interrupt : setup.stop,
      .onFailure = setup.onFailure,
      .failed = setup.interrupt};
  if constexpr (TUTTI_WITH_CUDA) {
    if (setup.device.info().backend == Backend::cuda) return makeCudaExecutor(executorSetup);
  }
  return makeHostExecutor(executorSetup);
}

}  // namespace

Engine::Engine(DiscoveredCluster cluster, const Setup& setup)
    : release{setup.device, setup.stop},
      rank(setup.plane.rank()),
      trace(Trace::open(setup.settings, setup.plane.id(), rank, setup.plane.size())),
      topology(std::move(cluster.topology)),
      planner(topology, setup.settings, loadTuning(setup)),
      tuner(Tuner::open(planner, setup.plane.id(), setup.settings)),
      links(linkSetup(setup, planner), std::move(cluster.network)),
      registrations(setup.device, setup.plane, topology, setup.settings, setup.interrupt),
      executor(makeExecutor(setup, planner, trace.get(), links.proxy())),
      builder(setup.device, planner, tuner.get(), *executor, registrations, rank, trace.get()) {
  const std::string tuningPath = setup.settings.text("TUTTI_TUNING_FILE");
  if (!tuningPath.empty() && rank == 0 && topology.ranks() > 1) logTuning(tuningPath, planner);
}

Plan Engine::plan(PlanRequest request) const {
  if (tuner) request.constraints = tuner->advise(request, {});
  return planner.plan(request);
}

MemoryUse Engine::memoryUse() const {
  MemoryUse use = links.memoryUse();
  use.kept += registrations.deviceBytes() + builder.deviceBytes();
  return use;
}

void Engine::logGraphs(const void* handle) const {
  if (!logsInfo(Subsystem::init) && !logsInfo(Subsystem::graph)) return;
  const Nodes& nodes = topology.peerTable().nodes;
  writeInfo(fmt::format("comm {} rank {} nRanks {} nNodes {} localRanks {} localRank {} MNNVL 0", handle, rank,
                        topology.ranks(), nodes.size(), nodes[topology.nodeOf(rank)].size(), topology.localRank(rank)));
  const ChannelGraphs& graphs = planner.routing().graphs();
  const int channels = planner.routing().channels();
  std::string trees = "Trees";
  for (int channel = 0; channel < channels; ++channel) {
    if (rank == 0)
      writeInfo(
          fmt::format("Channel {:02}/{:02} : {}", channel, channels, fmt::join(graphs.ring(channel).ranks(), " ")));
    const Tree tree = graphs.tree(channel);
    std::vector<int> children = tree.children(rank);
    children.resize(3, Tree::kNone);
    trees += fmt::format(" [{}] {}->{}->{}", channel, fmt::join(children, "/"), rank, tree.parent(rank));
  }
  writeInfo(trees);
}

void Engine::logConnected(const WorkList& list) {
  const auto isFresh = [&](Graph graph) {
    if (!list.graphs.contains(graph) || connectedGraphs.contains(graph)) return false;
    connectedGraphs.insert(graph);
    return true;
  };
  if (isFresh(Graph::ring))
    logInfo(Subsystem::init, "Connected all rings, use ring PXN 0 GDR {:d}", links.usesGpuDirect());
  if (isFresh(Graph::tree)) logInfo(Subsystem::init, "Connected all trees");
}

}  // namespace tutti
