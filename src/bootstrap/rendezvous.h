// How ranks that share only a unique id find each other.
//
// The id holds the address of a *host*, a thread of the process that made it. Each rank opens a mailbox and checks in
// there. When all have, the host gives the list to rank 0, from which it spreads down a binary tree. So once they
// have met, no process keeps more than a few connections, whatever the size of the job.
#pragma once

#include <nccl.h>

#include <memory>
#include <stop_token>

#include "base/settings/settings.h"
#include "bootstrap/control_plane.h"

namespace tutti {

// Starts a host, unless NCCL_COMM_ID is set: then rank 0 will be the host, at that address.
ncclUniqueId makeUniqueId(const Settings& settings);

// Throws unless `id` could have come from makeUniqueId.
void checkUniqueId(const ncclUniqueId& id, const Settings& settings);

// Ends the host of an id that no rank will join.
void dismissRoot(const ncclUniqueId& id, const Settings& settings, const std::stop_token& stop);

// Waits for all ranks. `card` is what this rank tells the others of itself.
std::unique_ptr<ControlPlane> joinRendezvous(const ncclUniqueId& id, int ranks, int rank, const Bytes& peerInfo,
                                             const Settings& settings, const std::stop_token& stop);

}  // namespace tutti
