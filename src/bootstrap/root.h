// The thread that a unique id points to. It collects the ranks' check-ins, and watches over them until they have the
// list of members.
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

  // A rank that stays connected and the host each notice the other's death. But the host may well have no more than
  // 1024 descriptors.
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
