// What `tutti topo` found, and its three ways of showing that.
#pragma once

#include <string>
#include <vector>

#include "topo/graph.h"
#include "topo/paths.h"

namespace tutti::cli {

struct TopoReport {
  std::string source;
  int nodes = 1;
  topo::Node node;  // With its idle NICs.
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
  double uplink = 0;  // GB/s to its parent, or 0 if that is not PCIe.
  int gpu = topo::kNone;
  std::vector<TopoItem> children;
};

std::vector<TopoItem> treeOf(const topo::Node& node);

// A channel as the devices that it passes, each with the type of the route that leads to it.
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
