// Opens the InfiniBand and RoCE network with a given description of the GPU, so that tests can pretend to have one.
#pragma once

#include "transport/net/ib/gpu_direct.h"
#include "transport/net/network.h"

namespace tutti::ib {

// It does what openIbNetwork() does. `gpu` is empty on the host back end.
std::unique_ptr<Network> openNetwork(const Device& device, const std::optional<Gpu>& gpu, const Settings& settings,
                                     std::optional<int> trafficClass);

}  // namespace tutti::ib
