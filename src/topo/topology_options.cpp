// The variables that steer a survey.
#include "base/log.h"
#include "base/settings/settings.h"
#include "topo/node_topology.h"

namespace tutti::topo {
namespace {

std::optional<PathType> readLevel(const std::string& text, const char* variable) {
  const std::optional<PathType> level = parseLevel(text);
  if (!level && !text.empty()) {
    logWarning(fmt::format("{}={} is ignored. Use LOC, NVL, PIX, PXB, PHB, SYS, or 0 to 4.", variable, text));
  }
  return level;
}

}  // namespace

TopologyOptions TopologyOptions::from(const Settings& settings) {
  TopologyOptions options{.topologyFile = settings.text("NCCL_TOPO_FILE"),
                          .graphFile = settings.text("NCCL_GRAPH_FILE")};
  options.levels = {readLevel(settings.text("NCCL_P2P_LEVEL"), "NCCL_P2P_LEVEL"),
                    readLevel(settings.text("NCCL_NET_GDR_LEVEL"), "NCCL_NET_GDR_LEVEL")};
  if (settings.enabled("NCCL_P2P_DISABLE")) options.levels.p2p = PathType::loc;
  const int64_t crossNic = settings.integer("NCCL_CROSS_NIC").value_or(2);
  options.search.crossNic = crossNic == 0 ? CrossNic::no : crossNic == 1 ? CrossNic::yes : CrossNic::ifFaster;
  options.wantsXml = !settings.text("NCCL_TOPO_DUMP_FILE").empty() || !settings.text("NCCL_GRAPH_DUMP_FILE").empty();
  return options;
}

}  // namespace tutti::topo
