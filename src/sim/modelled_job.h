// The topology of a job that is not running, drawn up by the runtime's own code from a topology file, a built-in
// machine or this one.
#pragma once

#include <string>
#include <vector>

#include "plan/routing.h"
#include "topo/machines.h"

namespace tutti {

inline constexpr int kMostModelledRanks = 1 << 20;

// Zero leaves a count to follow from the others and from the machine.
struct JobOptions {
  topo::NodeChoice node;  // If none is given, this machine.
  int nodes = 0;
  int ranks = 0;
  int processes = 0;  // On each node.
};

// How one direction of a link would be carried on one channel.
struct LinkDescription {
  std::string transport;  // As the log's "via" lines name it.
  std::string path;       // Between the GPUs, or from the sender's GPU to its NIC. Empty without a topology.
  std::string fromNic;
  std::string toNic;
};

struct ModelledJob {
  ClusterTopology topology;
  std::string source;  // The file, or the host's name.
  int gpus;            // These two are of the first node, which no other exceeds.
  int processes;
  std::vector<std::string> notes;             // What had to be assumed.
  std::optional<topo::ModelledNode> machine;  // Unless it is this machine.
  std::string gap;                            // What must be supplied before a time can be predicted.

  int ranks() const { return topology.ranks(); }
  int nodes() const { return static_cast<int>(topology.peerTable().nodes.size()); }
  LinkDescription describeLink(const Routing& routing, int sender, const LinkKey& key, int channel,
                               const Settings& settings) const;
};

// Throws if there can be no such job.
ModelledJob modelJob(const JobOptions& options, ChannelBounds channelBounds, const Settings& settings);

}  // namespace tutti
