// Chooses the Socket network's interfaces for a job of several nodes, by trying them.
#pragma once

#include <stop_token>
#include <vector>

#include "bootstrap/control_plane.h"
#include "bootstrap/interface.h"

namespace tutti {

// Returns this rank's interfaces for data. Each node connects to those of the two nodes beside it, and a name that
// fails anywhere is dropped everywhere. If none is left, it returns the bootstrap's. Interfaces that NCCL_SOCKET_IFNAME
// lists are all kept. This is collective.
std::vector<Interface> findReachableInterfaces(const std::vector<std::vector<int>>& nodes, const Settings& settings,
                                               ControlPlane& plane, const std::stop_token& stop);

}  // namespace tutti
