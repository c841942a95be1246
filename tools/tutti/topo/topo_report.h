// The result of `tutti topo`, and the views of it that the text, the JSON and the drawing share.
#pragma once

#include <string>
#include <vector>

#include "topo/graph.h"
#include "topo/paths.h"

namespace tutti::cli {

struct TopoReport {
  std::string source;
  int nodes = 1;
  topo::Node node;  // It includes the NICs that no channel may use.
  topo::Paths paths;
  topo::Graphs graphs;
  double searchMilliseconds = 0;
};

// A device in the tree that the text and the drawing show.
struct TopoItem {
  enum class Kind { numa, pciSwitch, gpu, nic, other };

  Kind kind;
  std::string name;
  std::string detail;
  double uplink = 0;  // GB/s of the PCIe link to its parent, or 0 if there is none.
  int gpu = topo::kNone;
  std::vector<TopoItem> children;
};

// Returns the tree of devices, with a root for each NUMA node.
std::vector<TopoItem> treeOf(const topo::Node& node);

// A device that a channel passes through, with the type of the path by which the channel arrives there.
struct ChannelHop {
  TopoItem::Kind kind;
  std::string name;
  topo::PathType arrival = topo::PathType::loc;
};

std::vector<ChannelHop> hopsOf(const TopoReport& report, topo::Shape shape, const topo::Channel& channel);

// Such as "Ring: 12 channels x 20 GB/s = 240 GB/s, NVL between GPUs".
std::string summaryOf(const topo::Graph& graph);

std::string toText(const TopoReport& report);
std::string toJson(const TopoReport& report);
std::string toSvg(const TopoReport& report);

}  // namespace tutti::cli
