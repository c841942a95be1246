// The bootstrap root: the thread whose address is in a unique id. It collects the ranks' check-ins, sends out the list
// of members, and reports a rank that is missing or that dies before all have the list. rendezvous.h has the ranks'
// side.
#pragma once

#include <memory>
#include <stop_token>

#include "bootstrap/control_plane.h"

namespace tutti {

// An address of the root that a rank can reach, and the rank's own address on that network.
struct RouteToRoot {
  Address root;
  Address own;

  friend auto wireFields(RouteToRoot& self) { return std::tie(self.root, self.own); }
};

// What a rank sends to the root. A rank count of 0 tells the root to exit.
struct CheckIn {
  int ranks = 0;
  int rank = 0;
  Member member{};
  std::vector<RouteToRoot> routes;  // Best first. Its mailbox listens on the rank's end of each.

  // Over a persistent connection, a rank and the root each notice the other's death. Only the first 512 ranks keep one,
  // because the root's process may be limited to 1024 descriptors. The others learn only from a receipt that the root
  // has heard them, and check in again until they have one.
  static constexpr int kPersistentRanks = 512;
  ConnectionMode connectionMode() const {
    return rank < kPersistentRanks ? ConnectionMode::persistent : ConnectionMode::oneShot;
  }

  friend auto wireFields(CheckIn& self) { return std::tie(self.ranks, self.rank, self.member, self.routes); }
};

// What the root sends back. At most one of the fields is set. With none it is a *receipt* for a check-in.
struct RootAnswer {
  std::vector<Member> members;       // By rank. It goes to rank 0, which passes it down the tree.
  std::optional<RemoteError> error;  // It goes to every rank that has checked in.
  std::string warning;               // To be logged. Another answer will follow.

  friend auto wireFields(RootAnswer& self) { return std::tie(self.members, self.error, self.warning); }
};

// The body of the root's thread. The time limits run from the first check-in.
void runBootstrapRoot(const std::stop_token& stop, std::unique_ptr<Mailbox> mailbox, const TimeLimits& limits);

}  // namespace tutti
