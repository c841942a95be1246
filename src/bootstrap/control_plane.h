// Messages between the ranks of one communicator, for setting things up and for watching over them. No data goes
// this way.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "base/settings/settings.h"
#include "bootstrap/mailbox.h"

namespace tutti {

namespace tags {
inline constexpr uint32_t kCheckIn = 1;
inline constexpr uint32_t kAnswer = 2;
inline constexpr uint32_t kCheckOut = 5;
inline constexpr uint32_t kRootRank = 6;
inline constexpr uint32_t kRegistration = 7;
inline constexpr uint32_t kFirstHealthTag = 8;  // The health monitor numbers its own from here,
inline constexpr uint32_t kFirstLinkTag = 16;   // and the transports theirs from here.
inline constexpr uint32_t kFirstGatherTag = 1 << 30;
}  // namespace tags

struct Member {
  Contact contact;
  std::string hostName;
  int pid;
  Bytes peerInfo;

  // The rank of this process that has `mailbox`.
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

// Where one is turned off, it is a very long time.
struct TimeLimits {
  explicit TimeLimits(const Settings& settings);

  std::chrono::seconds init;     // TUTTI_INIT_TIMEOUT
  std::chrono::seconds warning;  // TUTTI_STALL_WARN
  std::chrono::seconds call;     // TUTTI_TIMEOUT
};

// The positions below `position` in a binary tree of `size`.
std::vector<int> childrenInTree(int position, int size);

class ControlPlane {
 public:
  ControlPlane(std::unique_ptr<Mailbox> mailbox, int rank, std::vector<Member> members, const TimeLimits& limits);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_.size()); }
  std::vector<int> everyone() const;
  const Bytes& peerInfo(int rank) const { return members_[rank].peerInfo; }
  const Member& member(int rank) const { return members_[rank]; }
  // "rank 3 on gpu07 (process 4711)".
  std::string nameOf(int rank) const;
  // The rank whose mailbox has `token`.
  std::optional<int> rankWith(uint64_t token) const;
  Mailbox& mailbox() const { return *mailbox_; }
  const TimeLimits& limits() const { return limits_; }

  // The same number on every rank of this communicator, and most unlikely to be another's.
  uint64_t id() const;

  // Both throw if the peer is gone.
  void send(int peer, uint32_t tag, const Bytes& body, const WaitLimit& limit);
  Bytes receive(int peer, uint32_t tag, const WaitLimit& limit);

  // A send() that overlooks the peer's death, for passing news on to the living. Whoever next needs that peer notices.
  void sendIfAlive(int peer, uint32_t tag, const Bytes& body, const WaitLimit& limit);

  // For work in the background. These never wait, and drop a message to a peer that is gone.
  void post(int peer, uint32_t tag, const Bytes& body, ConnectionMode mode = ConnectionMode::persistent);

  // Each rank of `among` calls these with the same list, and only they do. If one is gone, they throw on all.
  // A long wait is reported, and ends after TUTTI_INIT_TIMEOUT in an init, and otherwise after TUTTI_TIMEOUT.
  enum class Occasion : uint8_t { init, split, branch };
  std::vector<Bytes> allGather(Occasion occasion, const std::vector<int>& among, const Bytes& mine,
                               const WaitLimit& limit);
  // Every rank runs its `step`, and gets what they all gave. If a step throws on any rank, this throws on all.
  std::vector<Bytes> allOrNone(const WaitLimit& limit, const std::function<Bytes()>& step);
  // The control plane of a new communicator, in which rank i is this one's among[i].
  std::unique_ptr<ControlPlane> branch(const std::vector<int>& among, const Bytes& peerInfo, const TimeLimits& limits,
                                       const WaitLimit& limit);

 private:
  struct Gathered;

  int positionIn(const std::vector<int>& among) const;
  uint32_t nextGatherTag(Occasion occasion, const std::vector<int>& among);
  Bytes gather(uint32_t tag, const std::vector<int>& among, const Bytes& mine, const WaitLimit& limit);
  Bytes receiveGathered(int peer, uint32_t tag, const WaitLimit& limit, bool warns);
  Error failure(const char* action, int peer, std::error_code error) const;

  int rank_;
  TimeLimits limits_;
  std::map<size_t, uint32_t> gathers_;  // How many there have been of each occasion and set of ranks.
  std::vector<Member> members_;
  std::unique_ptr<Mailbox> mailbox_;  // Last, so that its thread ends first.
};

}  // namespace tutti
