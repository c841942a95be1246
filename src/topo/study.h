// The steps from files and discovery to channels, which the runtime's survey and `tutti topo` share.
#pragma once

#include "topo/paths.h"
#include "topo/node_topology.h"

namespace tutti::topo {

// This machine, placed as the topology file says if there is one.
Node loadMachine(const SurveyOptions& options);

// Leaves out the GPUs that are hidden and the NICs that are idle.
Node usablePart(Node node);

// The graph file's channels where it has some, else the search's.
Graphs findGraphs(const Node& node, const Paths& paths, bool multiNode, const SurveyOptions& options);

// A NIC's name, with its port where the card has several of that name.
std::string labelOf(const Node& node, const Nic& nic);

}  // namespace tutti::topo
