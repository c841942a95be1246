// Chooses the one network that all ranks of a communicator will use.
#pragma once

#include "bootstrap/control_plane.h"
#include "transport/net/network.h"

namespace tutti {

struct NetworkOptions {
  std::string name;  // The config's netName. NCCL_NET beats it.
  std::optional<int> trafficClass;
};

// If `needed`, every rank must call it. If not, it gives null, after checking that a network asked for by name exists.
std::unique_ptr<Network> chooseNetwork(bool needed, const NetworkOptions& options, const Device& device,
                                       const Settings& settings, ControlPlane& plane, const std::stop_token& stop);

}  // namespace tutti
