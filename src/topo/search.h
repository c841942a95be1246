// The channel search. It lays rings and trees along a node's links, so that their total bandwidth is as high as it can
// find without overloading a link. docs/topology.md describes the steps.
#pragma once

#include "topo/graph.h"
#include "topo/paths.h"

namespace tutti::topo {

// Searches for the ring and the tree. A graph that already has channels in `given`, from a graph file, is only adapted
// to the job. A searched tree gets as many channels as the ring, and a node without GPUs gets none. The result depends
// only on the arguments.
Graphs searchGraphs(const Paths& paths, bool multiNode, const SearchOptions& options, Graphs given = {});

}  // namespace tutti::topo
