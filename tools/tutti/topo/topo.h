// `tutti topo`: shows a node's devices, the paths between them, and the channels that a job would get.
#pragma once

#include <string>

#include "common/failure.h"
#include "topo/machines.h"

namespace tutti::cli {

struct TopoOptions {
  topo::NodeChoice node;  // If none is given, this machine.
  std::string graphFile;
  int nodes = 1;
  bool json = false;
  std::string svgOutput;
  std::string topologyOutput;
  std::string graphOutput;
};

Exit showTopology(const TopoOptions& options);

}  // namespace tutti::cli
