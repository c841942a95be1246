// The map of a job that is not running, drawn up by the runtime's own code from a topology file or from this machine.
#pragma once

#include <string>
#include <vector>

#include "plan/cluster_topology.h"
#include "tutti/explain/job_options.h"

namespace tutti::cli {

struct ImaginedJob {
  ClusterTopology map;
  std::string source;  // The file, or the host's name.
  int gpus;            // These two are of the first node, which no other exceeds.
  int processes;
  bool isRdma;
  std::vector<std::string> notes;  // What had to be assumed.

  int ranks() const { return map.layout().ranks(); }
  int nodes() const { return static_cast<int>(map.peerTable().nodes.size()); }
};

// Throws if there can be no such job.
ImaginedJob imagineJob(const JobOptions& options, const Settings& settings);

}  // namespace tutti::cli
