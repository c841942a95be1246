// The control plane carries small messages between the ranks of one communicator: it sets up links, shares
// registrations and serves the health monitor. The data of collectives never goes this way.
//
// It is a Mailbox together with the list of all ranks, the *members*. Besides point-to-point messages it has an
// all-gather that runs over a binary tree of the ranks.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "base/settings/settings.h"
#include "bootstrap/gather_watch.h"
#include "bootstrap/mailbox.h"

namespace tutti {

// Each rank keeps a few hundred bytes on every other.
inline constexpr int kMaxRanks = 1 << 18;

// A message's tag says which part of Tutti it is for.
namespace tags {
inline constexpr uint32_t kCheckIn = 1;
inline constexpr uint32_t kAnswer = 2;
inline constexpr uint32_t kUnmapped = 3;
inline constexpr uint32_t kGatherNotice = 4;
inline constexpr uint32_t kCheckOut = 5;
inline constexpr uint32_t kRootRank = 6;
inline constexpr uint32_t kRegistration = 7;
inline constexpr uint32_t kFirstHealthTag = 8;  // The health monitor's tags start here.
inline constexpr uint32_t kFirstLinkTag = 16;   // The transports' tags start here.
inline constexpr uint32_t kFirstGatherTag = 1 << 30;
}  // namespace tags

// One rank, as the other ranks know it.
struct Member {
  Contact contact;
  std::string hostName;
  int pid;
  Bytes peerInfo;  // What the rank tells the others about itself at init. The bootstrap does not look inside.

  // Describes the rank of this process that owns `mailbox`.
  static Member here(const Mailbox& mailbox, const Bytes& peerInfo);

  // "gpu07 (process 4711)".
  std::string place() const;

  friend auto wireFields(Member& self) { return std::tie(self.contact, self.hostName, self.pid, self.peerInfo); }
};

// An Error in the form in which it is sent to another rank.
struct RemoteError {
  int code;
  std::string text;

  static RemoteError of(const Error& error) { return {error.code(), error.what()}; }
  // A code that is not one of failure becomes ncclInternalError.
  Error toError() const;

  friend auto wireFields(RemoteError& self) { return std::tie(self.code, self.text); }
};

// The limits on waiting for other ranks. A limit that the user has turned off is ten years long.
struct TimeLimits {
  explicit TimeLimits(const Settings& settings);

  std::chrono::seconds init;     // TUTTI_INIT_TIMEOUT
  std::chrono::seconds warning;  // TUTTI_STALL_WARN
  std::chrono::seconds call;     // TUTTI_TIMEOUT
};

// The children of `position` in a complete binary tree with positions 0 to `size` - 1.
std::vector<int> childrenInTree(int position, int size);

// What may end a gather early, besides its time limit.
struct GatherLimit {
  std::stop_token stop;
  // Asked now and then while a split or shrink waits. It gives an error if one of these ranks has left.
  std::function<std::optional<Error>(const std::vector<int>& among)> findDeparted;
  // Gives the error for a stop, if there is a better one than that of an abort.
  std::function<Error()> explainStop;
};

class ControlPlane {
 public:
  ControlPlane(std::unique_ptr<Mailbox> mailbox, int rank, std::vector<Member> members, const TimeLimits& limits);
  ControlPlane(const ControlPlane&) = delete;

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_.size()); }
  std::vector<int> everyone() const;
  const Bytes& peerInfo(int rank) const { return members_[rank].peerInfo; }
  const Member& member(int rank) const { return members_[rank]; }
  // The number by which messages name a rank. Until a child communicator is ready, the user knows only the parent's.
  int numberOf(int rank) const { return usesParentNumbers_ ? parentRanks_[rank] : rank; }
  void useOwnNumbers() { usesParentNumbers_ = false; }
  // "rank 3 on gpu07 (process 4711)".
  std::string nameOf(int rank) const;
  // The rank whose mailbox has `token`.
  std::optional<int> rankWith(uint64_t token) const;
  Mailbox& mailbox() const { return *mailbox_; }
  const TimeLimits& limits() const { return limits_; }

  // Identifies the communicator in logs. It is the same on all ranks, and is derived from a random token.
  uint64_t id() const;

  // Both throw if the peer is gone.
  void send(int peer, uint32_t tag, const Bytes& body, const WaitLimit& limit);
  Bytes receive(int peer, uint32_t tag, const WaitLimit& limit);

  // Like send(), but it is no error if the peer is gone. A rank uses it to pass a result down the tree, so that one
  // dead child does not keep the result from the other. The death is reported by whoever next needs that peer.
  void sendIfAlive(int peer, uint32_t tag, const Bytes& body, const WaitLimit& limit);

  // Sends in the background. It never waits, and drops a message to a peer that is gone.
  void post(int peer, uint32_t tag, const Bytes& body, ConnectionMode mode = ConnectionMode::persistent);

  // The operations below are collective: exactly the ranks in `among` call them, each with the same list. If one of
  // those is gone, they throw on all. A long wait is logged, and ends after TUTTI_INIT_TIMEOUT in an init and after
  // TUTTI_TIMEOUT otherwise.
  //
  // allGather() returns each rank's `mine`, in the order of `among`.
  std::vector<Bytes> allGather(Occasion occasion, const std::vector<int>& among, const Bytes& mine,
                               const GatherLimit& limit);
  // Every rank runs its `step`, and gets the results of all. If a step throws on any rank, this throws on every rank.
  // The error says where in a file any of the `settings` that it blames was set.
  std::vector<Bytes> allOrNone(const GatherLimit& limit, const Settings& settings, const std::function<Bytes()>& step);
  // The control plane of a new communicator, in which rank i is this one's among[i].
  std::unique_ptr<ControlPlane> branch(Occasion occasion, const std::vector<int>& among, const Bytes& peerInfo,
                                       const TimeLimits& limits, const GatherLimit& limit);
  // After a shrink that takes the other ranks for failed. See GatherWatch.
  void tellExcluded(const std::vector<int>& survivors);

 private:
  class Gather;

  int positionIn(const std::vector<int>& among) const;
  Error failure(const char* action, int peer, std::error_code error) const;

  int rank_;
  TimeLimits limits_;
  GatherWatch watch_{*this};
  std::vector<int> parentRanks_;
  std::atomic<bool> usesParentNumbers_ = false;
  std::vector<Member> members_;
  std::unique_ptr<Mailbox> mailbox_;  // Declared last, so that its thread ends before the rest.
};

}  // namespace tutti
