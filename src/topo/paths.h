// Finds how data travels between the devices of a node.
// - A Link is one direction of a physical connection, such as a PCIe uplink or the NVLinks between two GPUs. It is not
//   the transport's link between two ranks.
// - A Route is a sequence of links from one device to another.
// - A Path is the choice for a pair of devices, between the shortest route and the one through host memory.
#pragma once

#include <set>
#include <vector>

#include "topo/node.h"
#include "topo/path_type.h"

namespace tutti::topo {

enum class LinkKind { pcie, port, interCpu, gpuToCpu, nvlink, nvSwitch };

// Both figures are GB/s.
struct Link {
  double bandwidth = 0;  // The most that one channel can get.
  // The most that all channels together can get. It exceeds `bandwidth` only where a GPU's PCIe speed is unknown.
  double capacity = 0;
  LinkKind kind = LinkKind::pcie;
};

struct Route {
  struct Hop {
    int link = 0;
    double load = 1;  // The bytes that the link carries for each byte of data.
  };

  PathType type = PathType::loc;
  double bandwidth = 0;   // GB/s of its slowest link.
  std::vector<Hop> hops;  // In the order of travel.
};

struct Path {
  Route shortest;
  bool direct = false;  // P2P or GPUDirect RDMA is allowed.
  Route used;           // The shortest route if `direct`, and otherwise the route through host memory.
};

// The paths between all pairs of a node's devices. The tables are indexed like Node::gpus and Node::nics.
struct Paths {
  // `withoutP2p` lists pairs of GPUs, the lower first, that have no P2P at any level.
  Paths(const Node& node, const Levels& levels, const std::set<std::pair<int, int>>& withoutP2p = {});

  int gpuCount() const { return static_cast<int>(gpuToGpu.size()); }
  int nicCount() const { return static_cast<int>(nicToGpu.size()); }

  // Returns the NICs with the nearest path type from a GPU, and among those the ones with the highest bandwidth.
  std::vector<int> nearestNics(int gpu) const;

  // Gives the paths between the two the type DIS, which no channel uses.
  void disconnect(int gpu, int nic);

  std::vector<Link> links;
  std::vector<std::vector<Path>> gpuToGpu;
  std::vector<std::vector<Path>> gpuToNic;
  std::vector<std::vector<Path>> nicToGpu;
  double channelLimit = 0;  // The most GB/s that one channel, which is one thread block, is assumed to move.
};

}  // namespace tutti::topo
