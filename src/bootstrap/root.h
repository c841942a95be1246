// The thread that a unique id points to. It collects the ranks' check-ins, and watches over them until they have the
// list of members.
#pragma once

#include <memory>
#include <stop_token>

#include "bootstrap/control_plane.h"

namespace tutti {

// The start of a check-in, which goes on with an encoded Member. A count of 0 dismisses the host.
struct CheckIn {
  int ranks = 0;
  int rank = 0;

  // A rank that stays connected and the host each notice the other's death. But the host may well have no more than
  // 1024 descriptors.
  ConnectionMode connectionMode() const { return rank < 512 ? ConnectionMode::persistent : ConnectionMode::oneShot; }
};

// An answer is an outcome: the members' entries (to rank 0), or a reason (to every rank that came). One with
// ncclInProgress is a warning, and another follows. The time limits run from the first check-in.
void runBootstrapRoot(const std::stop_token& stop, std::unique_ptr<Mailbox> mailbox, const TimeLimits& limits);

}  // namespace tutti
