// The InfiniBand and RoCE network, for a caller that describes the GPU itself.
#pragma once

#include "transport/net/ib/gpu_direct.h"
#include "transport/net/network.h"

namespace tutti::ib {

// As openIbNetwork. `gpu` is empty on the host back end.
std::unique_ptr<Network> openNetwork(const Device& device, const std::optional<Gpu>& gpu, const Settings& settings,
                                     std::optional<int> trafficClass);

}  // namespace tutti::ib
