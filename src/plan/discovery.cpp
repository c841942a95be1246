#include "plan/discovery.h"

#include <algorithm>

#include "base/files.h"
#include "base/log.h"

namespace tutti {
namespace {

// Like a log file, a dump that cannot be written does not stop the job.
void dump(const std::string& path, const std::string& xml) {
  if (path.empty()) return;
  if (xml.empty())
    return logWarning(fmt::format("{} was not written: the first rank of this node has no dump file set.", path));
  try {
    replaceFile(path, xml);
  } catch (const Error& error) {
    logWarning(error.what());
  }
}

}  // namespace

topo::SurveyRequest surveyRequest(const Roster& roster, int node, const Settings& settings) {
  topo::SurveyRequest request{.options = topo::SurveyOptions::from(settings), .multiNode = roster.nodes.size() > 1};
  request.options.search.maxChannels = roster.channelBounds.applyTo(topo::kMaxChannels);
  for (const int rank : roster.nodes[node]) {
    const DeviceInfo& device = roster.sites[rank].device;
    request.ranks.push_back(device.backend == Backend::cuda ? device.busId : topo::kHostRank);
  }
  return request;
}

Scouted scout(const Device& device, ControlPlane& plane, const NetworkWish& networkWish, const Settings& settings,
              const std::stop_token& stop) {
  Roster roster(plane);
  std::unique_ptr<Network> network;
  // The first rank of each node surveys it for all, so that all have the very same picture.
  const std::vector<Bytes> reports = plane.allOrNone({stop}, [&]() -> Bytes {
    network = chooseNetwork(roster.mayNeedNetwork(), networkWish, device, settings, plane, stop);
    const auto led =
        std::ranges::find(roster.nodes, plane.rank(), [](const std::vector<int>& node) { return node[0]; });
    if (led == roster.nodes.end()) return {};
    topo::SurveyRequest request = surveyRequest(roster, static_cast<int>(led - roster.nodes.begin()), settings);
    for (int nic = 0; network && nic < network->nicCount(); ++nic) request.nics.push_back(network->nicName(nic));
    return topo::encode(topo::surveyNode(request));
  });
  std::vector<std::shared_ptr<const topo::NodeSurvey>> surveys;
  for (const std::vector<int>& node : roster.nodes)
    surveys.push_back(std::make_shared<topo::NodeSurvey>(topo::decodeSurvey(reports[node[0]])));

  JobMap map(std::move(roster), std::move(surveys), network && network->isRdma(), settings);
  const topo::NodeSurvey& own = map.surveyOf(plane.rank());
  if (settings.integer("NCCL_TOPO_DUMP_FILE_RANK") == plane.rank())
    dump(settings.text("NCCL_TOPO_DUMP_FILE"), own.topologyXml);
  if (settings.integer("NCCL_GRAPH_DUMP_FILE_RANK") == plane.rank())
    dump(settings.text("NCCL_GRAPH_DUMP_FILE"), own.graphXml);
  if (!map.usesNetwork()) network.reset();
  return {std::move(map), std::move(network)};
}

}  // namespace tutti
