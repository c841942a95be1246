// The part of init that all ranks do together: choose a network, survey each node, and draw up the map.
#pragma once

#include "plan/cluster_topology.h"
#include "transport/net/network_choice.h"

namespace tutti {

// What is asked of the topology layer for one node of a roster.
topo::SurveyRequest surveyRequest(const Roster& roster, int node, const Settings& settings);

struct Scouted {
  JobMap map;
  std::unique_ptr<Network> network;  // Null if no two ranks need one.
};

// It fails on all ranks or on none.
Scouted scout(const Device& device, ControlPlane& plane, const NetworkWish& networkWish, const Settings& settings,
              const std::stop_token& stop);

}  // namespace tutti
