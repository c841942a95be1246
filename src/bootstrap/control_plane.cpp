#include "bootstrap/control_plane.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "base/log.h"
#include "base/process.h"
#include "base/rank_list.h"
#include "base/settings/findings.h"
#include "base/wire.h"
#include "bootstrap/reachability.h"

namespace tutti {
namespace {

using std::chrono::steady_clock;

std::chrono::seconds limitOf(std::optional<int64_t> seconds) {
  constexpr int64_t kTenYears = 3650 * 24 * 3600;
  return std::chrono::seconds(seconds <= 0 ? kTenYears : std::min(*seconds, kTenYears));
}

bool meansGone(std::error_code error) {
  using enum std::errc;
  return error == connection_refused || error == connection_reset || error == broken_pipe ||
         error == permission_denied || error == operation_canceled;
}

// What one rank's part of a collective step gave: a value, or the reason why it failed.
template <class Value>
struct StepResult {
  Value value{};
  std::optional<RemoteError> error;

  friend auto wireFields(StepResult& self) { return std::tie(self.value, self.error); }
};

// The message of a gather: on the way up the entries of a subtree, and on the way down those of all ranks. A failure
// travels in place of the entries, so that it too reaches every rank.
struct Gathered {
  std::map<int, Bytes> entries;  // By position in the tree.
  std::optional<RemoteError> error;

  static Bytes encodeFailure(const Error& error) { return wire::encode(Gathered{.error = RemoteError::of(error)}); }

  friend auto wireFields(Gathered& self) { return std::tie(self.entries, self.error); }
};

// A gather that failed leaves messages in the mailboxes, which a later gather must not take for its own. So each gather
// has its own two tags: the one returned for the way up the tree, and the next for the way down.
uint32_t tagOf(const GatherId& gather) {
  return tags::kFirstGatherTag + 2 * std::hash<Bytes>()(wire::encode(gather)) % tags::kFirstGatherTag;
}

}  // namespace

// One rank's part in one all-gather.
class ControlPlane::Gather {
 public:
  Gather(ControlPlane& plane, Occasion occasion, const std::vector<int>& among, const GatherLimit& limit)
      : plane_(plane),
        limit_(limit),
        id_(plane.watch_.begin(occasion, among)),
        tag_(tagOf(id_)),
        position_(plane.positionIn(among)),
        children_(childrenInTree(position_, static_cast<int>(among.size()))),
        deadline_(start_ + (occasion == Occasion::init ? plane.limits_.init : plane.limits_.call)) {}

  // Returns the encoded Gathered of all ranks.
  Bytes run(const Bytes& mine) {
    try {
      Bytes encoded = sendUp(mine);
      sendDown(encoded);
      return encoded;
    } catch (const Error&) {
      if (!limit_.stop.stop_requested() || !limit_.explainStop) throw;
      const Error why = limit_.explainStop();
      plane_.watch_.abandon(
          id_, {ncclRemoteError, fmt::format("{} has given up its {}. {}", capitalised(plane_.nameOf(plane_.rank_)),
                                             functionOf(id_.occasion), why.what())});
      throw Error(why);
    }
  }

 private:
  static constexpr std::chrono::milliseconds kLookPeriod{100};
  static constexpr std::chrono::seconds kLongWait{1};

  // Each hop up and then down the tree has a deadline 200 ms later than the hop before. So the rank that waits directly
  // for a late rank times out first, and its error, which names that rank, reaches the others in time.
  steady_clock::time_point deadlineAfter(int hops) const { return deadline_ + hops * std::chrono::milliseconds(200); }

  // Sends this subtree's entries up the binary tree, and returns the encoded Gathered that comes back down.
  Bytes sendUp(const Bytes& mine) {
    const auto levels = static_cast<int>(std::bit_width(id_.among.size()));
    const auto level = static_cast<int>(std::bit_width(position_ + 1U));
    Gathered subtree{.entries = {{position_, mine}}};
    for (const int child : children_) {
      auto theirs = wire::decode<Gathered>(receive(id_.among[child], tag_, deadlineAfter(levels - level), true));
      if (subtree.error) continue;
      if (theirs.error) {
        subtree = std::move(theirs);
      } else {
        subtree.entries.merge(theirs.entries);
      }
    }
    Bytes encoded = wire::encode(subtree);
    if (position_ == 0) return encoded;
    const int parent = id_.among[(position_ - 1) / 2];
    if (const auto error = plane_.mailbox_->send(plane_.members_[parent].contact, {plane_.rank_, tag_, encoded},
                                                 {limit_.stop, deadlineAfter(levels)}))
      return failWith(parent, "reach", error);
    return receive(parent, tag_ + 1, deadlineAfter(levels + level), position_ == 1);
  }

  // It does not wait for a child that was not heard from, since a connection to one that is cut off takes minutes to
  // fail.
  void sendDown(const Bytes& encoded) {
    for (const int child : children_) {
      const int rank = id_.among[child];
      if (silent_.contains(rank)) {
        plane_.post(rank, tag_ + 1, encoded);
      } else {
        plane_.sendIfAlive(rank, tag_ + 1, encoded,
                           {limit_.stop, std::max(deadline_, steady_clock::now()) + kLongWait});
      }
    }
  }

  // Returns the peer's encoded Gathered, or an encoded failure if that does not arrive.
  Bytes receive(int peer, uint32_t tag, steady_clock::time_point deadline, bool warns) {
    const Mailbox::Wanted wanted{peer, tag, plane_.members_[peer].contact};
    const steady_clock::time_point since = steady_clock::now();
    for (bool hasAnnounced = false;;) {
      Message message{};
      const std::error_code error = plane_.mailbox_->receive(
          wanted, message, {limit_.stop, std::min(deadline, steady_clock::now() + kLookPeriod)});
      if (!error) return std::move(message.body);
      if (error != std::errc::timed_out || steady_clock::now() >= deadline) return failWith(peer, "hear from", error);
      const steady_clock::duration waited = steady_clock::now() - since;
      if (waited >= plane_.limits_.warning && std::exchange(warns, false)) {
        logWarning(
            fmt::format("Rank {} has waited {} s in {} for {}, which is late, stopped, cut off "
                        "or itself waiting.",
                        plane_.numberOf(plane_.rank_), plane_.limits_.warning.count(),
                        id_.occasion == Occasion::init ? "init" : functionOf(id_.occasion), plane_.nameOf(peer)));
      }
      if (id_.occasion == Occasion::init) continue;
      throwIfHopeless();
      // The root of the tree speaks for the gather. Any other rank may be waiting for a root that is in another.
      if (waited >= kLongWait && !std::exchange(hasAnnounced, true))
        plane_.watch_.announce(id_, position_ == 0 ? id_.among : std::vector{peer});
    }
  }

  // All ranks learn of a departure at about the same time. Those deeper in the tree wait a little longer, so that
  // usually only one tells all the others.
  void throwIfHopeless() {
    const steady_clock::time_point now = steady_clock::now();
    if (const auto error = plane_.watch_.findObstacle(id_, now >= start_ + kLongWait)) throw Error(*error);
    const std::optional<Error> departed = limit_.findDeparted ? limit_.findDeparted(id_.among) : std::nullopt;
    if (departed && looksSinceDeparture_++ >= static_cast<int>(std::bit_width(position_ + 0U))) abandon(*departed);
  }

  [[noreturn]] void abandon(const Error& why) const {
    plane_.watch_.abandon(id_, why);
    throw Error(why);
  }

  // In an init no rank is busy with other things, so there the tree passes a failure on soon enough.
  Bytes failWith(int peer, const char* action, std::error_code error) {
    silent_.insert(peer);
    const Error failure = plane_.failure(action, peer, error);
    if (id_.occasion == Occasion::init || error == std::errc::timed_out) return Gathered::encodeFailure(failure);
    // A peer that has gone may have left because of an earlier failure, which is the better one to report.
    if (const auto earlier = plane_.watch_.findObstacle(id_, false)) throw Error(*earlier);
    abandon(failure);
  }

  ControlPlane& plane_;
  const GatherLimit& limit_;
  const GatherId id_;
  const uint32_t tag_;
  const int position_;
  const std::vector<int> children_;
  const steady_clock::time_point start_ = steady_clock::now();
  const steady_clock::time_point deadline_;
  int looksSinceDeparture_ = 0;
  std::set<int> silent_;
};

Error RemoteError::toError() const {
  const bool isFailure = code > ncclSuccess && code < ncclInProgress;
  return {isFailure ? static_cast<ncclResult_t>(code) : ncclInternalError, text};
}

Member Member::here(const Mailbox& mailbox, const Bytes& peerInfo) {
  return {mailbox.contact(), shortHostName(), getpid(), peerInfo};
}

std::string Member::place() const { return fmt::format("{} (process {})", hostName, pid); }

TimeLimits::TimeLimits(const Settings& settings)
    : init(limitOf(settings.integer("TUTTI_INIT_TIMEOUT"))),
      warning(limitOf(settings.integer("TUTTI_STALL_WARN"))),
      call(limitOf(settings.integer("TUTTI_TIMEOUT"))) {}

std::vector<int> childrenInTree(int position, int size) {
  std::vector<int> children;
  for (int child = 2 * position + 1; child <= 2 * position + 2 && child < size; ++child) children.push_back(child);
  return children;
}

ControlPlane::ControlPlane(std::unique_ptr<Mailbox> mailbox, int rank, std::vector<Member> members,
                           const TimeLimits& limits)
    : rank_(rank), limits_(limits), members_(std::move(members)), mailbox_(std::move(mailbox)) {}

std::vector<int> ControlPlane::everyone() const {
  std::vector<int> ranks(members_.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

std::string ControlPlane::nameOf(int rank) const {
  return fmt::format("rank {} on {}", numberOf(rank), members_[rank].place());
}

std::optional<int> ControlPlane::rankWith(uint64_t token) const {
  const auto found = std::ranges::find(members_, token, [](const Member& member) { return member.contact.token; });
  return found == members_.end() ? std::nullopt : std::optional<int>(found - members_.begin());
}

// The id appears in logs. Half of the hash is dropped so that the secret token cannot be recovered from it.
uint64_t ControlPlane::id() const { return std::hash<Bytes>()(toBytes(members_[0].contact.token)) >> 32; }

void ControlPlane::send(int peer, uint32_t tag, const Bytes& body, const WaitLimit& limit) {
  if (const auto error = mailbox_->send(members_[peer].contact, {rank_, tag, body}, limit))
    throw failure("reach", peer, error);
}

void ControlPlane::sendIfAlive(int peer, uint32_t tag, const Bytes& body, const WaitLimit& limit) {
  const auto error = mailbox_->send(members_[peer].contact, {rank_, tag, body}, limit);
  if (error && !meansGone(error)) throw failure("reach", peer, error);
}

Bytes ControlPlane::receive(int peer, uint32_t tag, const WaitLimit& limit) {
  Message message{};
  if (const auto error = mailbox_->receive({peer, tag, members_[peer].contact}, message, limit))
    throw failure("hear from", peer, error);
  return std::move(message.body);
}

void ControlPlane::post(int peer, uint32_t tag, const Bytes& body, ConnectionMode mode) {
  mailbox_->post(members_[peer].contact, {rank_, tag, body}, mode);
}

std::vector<Bytes> ControlPlane::allGather(Occasion occasion, const std::vector<int>& among, const Bytes& mine,
                                           const GatherLimit& limit) {
  auto all = wire::decode<Gathered>(Gather(*this, occasion, among, limit).run(mine));
  if (all.error) throw all.error->toError();
  std::vector<Bytes> entries(among.size());
  for (auto& [position, entry] : all.entries) {
    wire::require(position >= 0 && position < std::ssize(entries), "it names an unknown rank");
    entries[position] = std::move(entry);
  }
  return entries;
}

std::vector<Bytes> ControlPlane::allOrNone(const GatherLimit& limit, const Settings& settings,
                                           const std::function<Bytes()>& step) {
  std::optional<Error> failure;
  StepResult<Bytes> own;
  try {
    own.value = step();
  } catch (...) {
    failure = withOrigins(currentError(), settings);
    own.error = RemoteError::of(*failure);
  }
  std::vector<Bytes> values = allGather(Occasion::init, everyone(), wire::encode(own), limit);
  if (failure) throw Error(*failure);
  for (size_t rank = 0; rank < values.size(); ++rank) {
    auto result = wire::decode<StepResult<Bytes>>(values[rank]);
    if (result.error)
      throw Error(result.error->toError().code(),
                  fmt::format("Rank {} failed. {}", numberOf(static_cast<int>(rank)), result.error->text));
    values[rank] = std::move(result.value);
  }
  return values;
}

std::unique_ptr<ControlPlane> ControlPlane::branch(Occasion occasion, const std::vector<int>& among,
                                                   const Bytes& peerInfo, const TimeLimits& limits,
                                                   const GatherLimit& limit) {
  std::unique_ptr<Mailbox> mailbox;
  StepResult<Member> own;
  try {
    mailbox = std::make_unique<Mailbox>(members_[rank_].contact.address.withAnyPort(), randomToken(),
                                        Mailbox::Options{.connectTime = std::min(limits.init, kMaxConnectTime)});
    own.value = Member::here(*mailbox, peerInfo);
  } catch (...) {
    const Error error = currentError();
    own.error = {error.code(), fmt::format("Rank {} failed. {}", rank_, error.what())};
  }
  std::vector<Member> members;
  for (const Bytes& encoded : allGather(occasion, among, wire::encode(own), limit)) {
    auto each = wire::decode<StepResult<Member>>(encoded);
    if (each.error) throw each.error->toError();
    members.push_back(std::move(each.value));
  }
  auto child = std::make_unique<ControlPlane>(std::move(mailbox), positionIn(among), std::move(members), limits);
  child->parentRanks_ = among;
  child->usesParentNumbers_ = true;
  return child;
}

void ControlPlane::tellExcluded(const std::vector<int>& survivors) {
  if (rank_ == survivors[0]) watch_.tellExcluded({.occasion = Occasion::shrink, .among = survivors});
}

int ControlPlane::positionIn(const std::vector<int>& among) const {
  return static_cast<int>(std::ranges::find(among, rank_) - among.begin());
}

Error ControlPlane::failure(const char* action, int peer, std::error_code error) const {
  const std::string whom = fmt::format("{} {} at {}", action, nameOf(peer), members_[peer].contact.address.text());
  if (error == std::errc::timed_out)
    return {ncclRemoteError,
            fmt::format("Rank {} cannot {} in time. That rank is late, stopped or cut off.", numberOf(rank_), whom)};
  if (meansGone(error)) {
    return {ncclRemoteError, fmt::format("Rank {} cannot {}. That rank has exited, or has ended its communicator.",
                                         numberOf(rank_), whom)};
  }
  return socketError(fmt::format("{} from rank {}", whom, numberOf(rank_)), error.value());
}

}  // namespace tutti
