// A net plugin as one of Tutti's networks.
#pragma once

#include "transport/net/plugin/net_plugin.h"

namespace tutti {

// `communicator` is the same on all ranks. It logs the plugin's devices.
std::unique_ptr<Network> openPluginNetwork(const NetPluginProbe& library, uint64_t communicator,
                                           std::optional<int> trafficClass, const Device& device,
                                           const Settings& settings);

}  // namespace tutti
