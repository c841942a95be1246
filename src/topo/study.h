// The steps from files and discovery to channels, which the runtime's survey and `tutti topo` share.
#pragma once

#include "topo/node_topology.h"
#include "topo/paths.h"

namespace tutti::topo {

// This machine, placed as the topology file says if there is one.
Node loadMachine(const TopologyOptions& options);

// Leaves out the GPUs that are hidden and the NICs that are idle.
Node usablePart(Node node);

// The graph file's channels where it has some, else the search's.
Graphs findGraphs(const Node& node, const Paths& paths, bool multiNode, const TopologyOptions& options);

// A NIC's name, with its port where the card has several of that name.
std::string labelOf(const Node& node, const Nic& nic);

}  // namespace tutti::topo
