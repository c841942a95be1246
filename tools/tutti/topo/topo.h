// `tutti topo`: shows a node's devices, the paths between them, and the channels that a job would get.
#pragma once

#include <string>

#include "common/failure.h"

namespace tutti::cli {

struct TopoOptions {
  std::string file;  // Empty for this machine.
  std::string graphFile;
  int nodes = 1;
  bool json = false;
  std::string svgOutput;
  std::string topologyOutput;
  std::string graphOutput;
};

Exit showTopology(const TopoOptions& options);

}  // namespace tutti::cli
