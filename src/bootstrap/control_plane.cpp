#include "bootstrap/control_plane.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/log.h"
#include "base/process.h"
#include "base/wire.h"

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

}  // namespace

// The message of a gather: on the way up the entries of a subtree, and on the way down those of all ranks. A failure
// travels in place of the entries, so that it too reaches every rank.
struct ControlPlane::Gathered {
  std::map<int, Bytes> entries;  // By position in the tree.
  std::optional<RemoteError> error;

  static Bytes encodeFailure(const Error& error) { return wire::encode(Gathered{.error = RemoteError::of(error)}); }

  friend auto wireFields(Gathered& self) { return std::tie(self.entries, self.error); }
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

std::string ControlPlane::nameOf(int rank) const { return fmt::format("rank {} on {}", rank, members_[rank].place()); }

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

// A gather that timed out leaves messages in the mailboxes, which a later gather must not take for its own. So each
// gather has its own two tags: the one returned for the way up the tree, and the next for the way down.
uint32_t ControlPlane::nextGatherTag(Occasion occasion, const std::vector<int>& among) {
  Bytes kind = toBytes(occasion);
  for (const int rank : among) kind += toBytes(rank);
  const size_t digest = std::hash<Bytes>()(kind);
  return tags::kFirstGatherTag + 2 * (digest + gathers_[digest]++) % tags::kFirstGatherTag;
}

std::vector<Bytes> ControlPlane::allGather(Occasion occasion, const std::vector<int>& among, const Bytes& mine,
                                           const WaitLimit& limit) {
  const uint32_t tag = nextGatherTag(occasion, among);
  const auto seconds = occasion == Occasion::init ? limits_.init : limits_.call;
  const Bytes encoded = gather(tag, among, mine, {limit.stop, steady_clock::now() + seconds});
  for (const int child : childrenInTree(positionIn(among), static_cast<int>(among.size()))) {
    sendIfAlive(among[child], tag + 1, encoded, limit);
  }
  auto all = wire::decode<Gathered>(encoded);
  if (all.error) throw all.error->toError();
  std::vector<Bytes> entries(among.size());
  for (auto& [position, entry] : all.entries) {
    wire::require(position >= 0 && position < std::ssize(entries), "it names an unknown rank");
    entries[position] = std::move(entry);
  }
  return entries;
}

// Sends this subtree's entries up the binary tree, and returns the encoded Gathered that comes back down.
Bytes ControlPlane::gather(uint32_t tag, const std::vector<int>& among, const Bytes& mine, const WaitLimit& limit) {
  const int position = positionIn(among);
  // Each hop up and then down the tree has a deadline 200 ms later than the hop before. So the rank that waits directly
  // for a late rank times out first, and its error, which names that rank, reaches the others in time.
  const auto levels = static_cast<int>(std::bit_width(among.size()));
  const auto level = static_cast<int>(std::bit_width(position + 1U));
  const auto after = [&](int steps) {
    return WaitLimit{limit.stop, *limit.deadline + steps * std::chrono::milliseconds(200)};
  };
  Gathered subtree{.entries = {{position, mine}}};
  for (const int child : childrenInTree(position, static_cast<int>(among.size()))) {
    auto theirs = wire::decode<Gathered>(receiveGathered(among[child], tag, after(levels - level), true));
    if (subtree.error) continue;
    if (theirs.error) {
      subtree = std::move(theirs);
    } else {
      subtree.entries.merge(theirs.entries);
    }
  }
  Bytes encoded = wire::encode(subtree);
  if (position == 0) return encoded;
  const int parent = among[(position - 1) / 2];
  if (const auto error = mailbox_->send(members_[parent].contact, {rank_, tag, encoded}, after(levels)))
    return Gathered::encodeFailure(failure("reach", parent, error));
  return receiveGathered(parent, tag + 1, after(levels + level), position == 1);
}

// Returns the peer's encoded Gathered, or an encoded failure if that does not arrive.
Bytes ControlPlane::receiveGathered(int peer, uint32_t tag, const WaitLimit& limit, bool warns) {
  const Mailbox::Wanted wanted{peer, tag, members_[peer].contact};
  const Deadline warning = steady_clock::now() + limits_.warning;
  warns = warns && warning < limit.deadline;
  Message message{};
  std::error_code error = mailbox_->receive(wanted, message, {limit.stop, warns ? warning : limit.deadline});
  if (warns && error == std::errc::timed_out && steady_clock::now() >= warning) {
    logWarning(
        fmt::format("Rank {} has waited {} s in an init, split or shrink for {}, which is late, stopped, cut off "
                    "or itself waiting.",
                    rank_, limits_.warning.count(), nameOf(peer)));
    error = mailbox_->receive(wanted, message, limit);
  }
  return error ? Gathered::encodeFailure(failure("hear from", peer, error)) : std::move(message.body);
}

std::vector<Bytes> ControlPlane::allOrNone(const WaitLimit& limit, const std::function<Bytes()>& step) {
  std::optional<Error> failure;
  StepResult<Bytes> own;
  try {
    own.value = step();
  } catch (...) {
    failure = currentError();
    own.error = RemoteError::of(*failure);
  }
  std::vector<Bytes> values = allGather(Occasion::init, everyone(), wire::encode(own), limit);
  if (failure) throw Error(*failure);
  for (size_t rank = 0; rank < values.size(); ++rank) {
    auto result = wire::decode<StepResult<Bytes>>(values[rank]);
    if (result.error)
      throw Error(result.error->toError().code(), fmt::format("Rank {} failed. {}", rank, result.error->text));
    values[rank] = std::move(result.value);
  }
  return values;
}

std::unique_ptr<ControlPlane> ControlPlane::branch(const std::vector<int>& among, const Bytes& peerInfo,
                                                   const TimeLimits& limits, const WaitLimit& limit) {
  std::unique_ptr<Mailbox> mailbox;
  StepResult<Member> own;
  try {
    mailbox = std::make_unique<Mailbox>(mailbox_->contact().address.withAnyPort(), randomToken());
    own.value = Member::here(*mailbox, peerInfo);
  } catch (...) {
    const Error error = currentError();
    own.error = {error.code(), fmt::format("Rank {} failed. {}", rank_, error.what())};
  }
  std::vector<Member> members;
  for (const Bytes& encoded : allGather(Occasion::branch, among, wire::encode(own), limit)) {
    auto each = wire::decode<StepResult<Member>>(encoded);
    if (each.error) throw each.error->toError();
    members.push_back(std::move(each.value));
  }
  return std::make_unique<ControlPlane>(std::move(mailbox), positionIn(among), std::move(members), limits);
}

int ControlPlane::positionIn(const std::vector<int>& among) const {
  return static_cast<int>(std::ranges::find(among, rank_) - among.begin());
}

Error ControlPlane::failure(const char* action, int peer, std::error_code error) const {
  const std::string whom = fmt::format("{} {} at {}", action, nameOf(peer), members_[peer].contact.address.text());
  if (error == std::errc::timed_out)
    return {ncclRemoteError,
            fmt::format("Rank {} cannot {} in time. That rank is late, stopped or cut off.", rank_, whom)};
  if (meansGone(error)) {
    return {ncclRemoteError,
            fmt::format("Rank {} cannot {}. That rank has exited, or has ended its communicator.", rank_, whom)};
  }
  return systemError(fmt::format("{} from rank {}", whom, rank_), error.value());
}

}  // namespace tutti
