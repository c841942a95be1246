// Chooses the one network that all ranks of a communicator will use.
#pragma once

#include "bootstrap/control_plane.h"
#include "transport/net/network.h"

namespace tutti {

struct NetworkOptions {
  std::string name;  // The config's netName. NCCL_NET overrides it.
  std::optional<int> trafficClass;
};

// Opens the first of a plugin, IB and Socket that every rank can use. If `needed` is true, this is collective. If not,
// it returns null, after checking that a network which the user has named is available. `nodes` has the
// ranks of each node.
std::unique_ptr<Network> chooseNetwork(bool needed, const std::vector<std::vector<int>>& nodes,
                                       const NetworkOptions& options, const Device& device, const Settings& settings,
                                       ControlPlane& plane, const std::stop_token& stop);

// These two are for modelling a job that is not running.
// Whether the settings let a job use IB or a plugin. Throws if NCCL_NET names no network.
bool allowsIb(const Settings& settings);
// The choice of a job whose nodes are all like this one. If RDMA hardware is there but unusable, `fault` says why.
std::unique_ptr<Network> chooseNetworkAlone(const Device& device, const Settings& settings, std::string& fault);

}  // namespace tutti
