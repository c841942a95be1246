// Reads and writes NCCL's graph XML, the format of NCCL_GRAPH_FILE and NCCL_GRAPH_DUMP_FILE.
#pragma once

#include <string>

#include "topo/graph.h"
#include "topo/node.h"

namespace tutti::topo {

// Returns the file's ring and tree, as indexes into the node's GPUs and NICs. A graph that the file lacks has no
// channels. If the file does not fit the node, this throws and names the line and the device. The file's NICs are
// ignored unless `multiNode` is set.
Graphs readGraphFile(const std::string& path, const Node& node, bool multiNode);

std::string toGraphXml(const Graphs& graphs, const Node& node);

}  // namespace tutti::topo
