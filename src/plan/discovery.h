// The part of init that all ranks do together: choose a network, discover each node's topology, and try the
// transports within it.
#pragma once

#include "plan/cluster_topology.h"
#include "transport/net/network_choice.h"

namespace tutti {

// What is asked of the topology layer for one node of a job.
topo::TopologyRequest topologyRequest(const PeerTable& peerTable, int node, const Settings& settings);

// Those of a plugin, for the topology.
std::vector<topo::SystemPort> portsDescribedBy(const Network& network);

struct DiscoveredCluster {
  ClusterTopology topology;
  std::unique_ptr<Network> network;  // Null if no two ranks need one.
};

// It fails on all ranks or on none.
DiscoveredCluster discoverCluster(const Device& device, ControlPlane& plane, const NetworkOptions& networkOptions,
                                  const Settings& settings, const std::stop_token& stop);

}  // namespace tutti
