// The rendezvous, by which ranks that share only a unique id find each other.
//
// The id holds the address of the *bootstrap root*, a thread in the process that made the id. Each rank opens a mailbox
// and *checks in* with the root. When all have, the root sends the list of members to rank 0, from which it spreads
// down a binary tree, and the ranks *check out*. After that no process keeps more than a few connections, whatever the
// size of the job.
//
// The root cannot know which of its machine's interfaces the ranks can reach, so the id lists several addresses. Each
// rank tries them and reports which answer, and the root puts all ranks on the network that the most of them share.
#pragma once

#include <nccl.h>

#include <memory>
#include <stop_token>

#include "base/settings/settings.h"
#include "bootstrap/control_plane.h"

namespace tutti {

// Starts a bootstrap root, unless NCCL_COMM_ID is set. In that case rank 0 runs the root, at that address, when it
// joins.
ncclUniqueId makeUniqueId(const Settings& settings);

// Throws unless `id` could have come from makeUniqueId.
void checkUniqueId(const ncclUniqueId& id, const Settings& settings);

// Tells the bootstrap root of an id that no rank will join to exit.
void dismissRoot(const ncclUniqueId& id, const Settings& settings, const std::stop_token& stop);

// Waits for all ranks to join. `peerInfo` is what this rank tells the others about itself.
std::unique_ptr<ControlPlane> joinRendezvous(const ncclUniqueId& id, int ranks, int rank, const Bytes& peerInfo,
                                             const Settings& settings, const std::stop_token& stop);

}  // namespace tutti
