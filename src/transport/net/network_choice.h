// Chooses the one network that all ranks of a communicator will use.
#pragma once

#include "bootstrap/control_plane.h"
#include "transport/net/network.h"

namespace tutti {

struct NetworkOptions {
  std::string name;  // The config's netName. NCCL_NET overrides it.
  std::optional<int> trafficClass;
};

// Opens IB if every rank can use it, and otherwise Socket. If `needed` is true, this is collective over all ranks. If
// not, it returns null, after checking that a network which the user has named is available.
std::unique_ptr<Network> chooseNetwork(bool needed, const NetworkOptions& options, const Device& device,
                                       const Settings& settings, ControlPlane& plane, const std::stop_token& stop);

}  // namespace tutti
