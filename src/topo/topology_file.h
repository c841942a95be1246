// Reads topology files in NCCL's XML or hwloc's, and writes them in NCCL's.
#pragma once

#include <string>

#include "topo/node.h"

namespace tutti::topo {

class XmlFile;

// These tell the two formats apart by the root element. If the file is malformed they throw, naming the file and the
// line.
Node readTopology(const XmlFile& file);
Node readTopologyFile(const std::string& path);

Node readNcclTopology(const XmlFile& file);
Node readHwlocTopology(const XmlFile& file);

// Returns the contents of NCCL_TOPO_DUMP_FILE. Unknown values are left out, for NCCL to detect if it reads the file.
std::string toNcclXml(const Node& node);

}  // namespace tutti::topo
