// The bootstrap root: the thread whose address is in a unique id. It collects the ranks' check-ins, sends out the list
// of members, and reports a rank that is missing or that dies before all have the list. rendezvous.h has the ranks'
// side.
#pragma once

#include <memory>
#include <stop_token>

#include "bootstrap/control_plane.h"

namespace tutti {

// What a rank sends to the root. A rank count of 0 tells the root to exit.
struct CheckIn {
  int ranks = 0;
  int rank = 0;
  Member member{};

  // Over a persistent connection, a rank and the root each notice the other's death. Only the first 512 ranks keep one,
  // because the root's process may be limited to 1024 descriptors.
  ConnectionMode connectionMode() const { return rank < 512 ? ConnectionMode::persistent : ConnectionMode::oneShot; }

  friend auto wireFields(CheckIn& self) { return std::tie(self.ranks, self.rank, self.member); }
};

// What the root sends back. Exactly one of the fields is set.
struct RootAnswer {
  std::vector<Member> members;       // By rank. It goes to rank 0, which passes it down the tree.
  std::optional<RemoteError> error;  // It goes to every rank that has checked in.
  std::string warning;               // To be logged. Another answer will follow.

  friend auto wireFields(RootAnswer& self) { return std::tie(self.members, self.error, self.warning); }
};

// The body of the root's thread. The time limits run from the first check-in.
void runBootstrapRoot(const std::stop_token& stop, std::unique_ptr<Mailbox> mailbox, const TimeLimits& limits);

}  // namespace tutti
