#include "bootstrap/root.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/log.h"
#include "base/process.h"
#include "base/rank_list.h"
#include "base/wire.h"

namespace tutti {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr int kRootSender = -1;
constexpr auto kLatecomerTimeout = 60s;

class BootstrapRoot {
 public:
  BootstrapRoot(Mailbox& mailbox, std::stop_token stop, const TimeLimits& limits)
      : mailbox_(mailbox), stop_(std::move(stop)), limits_(limits) {}

  void run() {
    try {
      if (!collect()) return;
      distribute();
    } catch (const Error& error) {
      if (!stop_.stop_requested()) refuse(error);
    }
  }

 private:
  // Waits for every rank to check in. Returns false if the root is told to exit instead.
  bool collect() {
    while (first_.ranks == 0 || std::ssize(members_) < first_.ranks) {
      const std::optional<Message> message = nextMessage();
      if (!message) continue;
      requireNoDeparture(*message);
      if (message->tag != tags::kCheckIn) continue;
      const auto checkIn = wire::decode<CheckIn>(message->body);
      if (checkIn.ranks == 0) return false;
      wire::require(checkIn.rank >= 0 && checkIn.rank < checkIn.ranks && checkIn.ranks <= kMaxRanks,
                    "it names an unknown rank");
      admit(checkIn);
    }
    return true;
  }

  void admit(const CheckIn& checkIn) {
    const Member& member = checkIn.member;
    if (checkIn.connectionMode() == ConnectionMode::oneShot) answer(checkIn, {});
    if (!waiting_.emplace(member.contact.token, checkIn).second) return;
    if (first_.ranks == 0) {
      first_ = checkIn;
      began_ = Clock::now();
    }
    expected_ = std::max(expected_, checkIn.ranks);
    ++arrivals_;
    if (checkIn.ranks != first_.ranks) {
      throw Error(
          ncclInvalidUsage,
          fmt::format("Ranks disagree on nranks: rank {} on {} gave {}, and rank {} on {} gave {}.", first_.rank,
                      members_.at(first_.rank).place(), first_.ranks, checkIn.rank, member.place(), checkIn.ranks));
    }
    if (!members_.emplace(checkIn.rank, member).second) {
      throw Error(ncclInvalidUsage, fmt::format("Two callers claim rank {}: one on {} and one on {}.", checkIn.rank,
                                                members_.at(checkIn.rank).place(), member.place()));
    }
    announceOwnRank(checkIn);
  }

  // If one of the ranks is in the root's process, tells the connected ranks which. Should the root die, their error can
  // then name that rank.
  void announceOwnRank(const CheckIn& checkIn) {
    const Member& member = checkIn.member;
    const bool isFirstMatch = !ownRank_ && member.pid == getpid() && member.hostName == shortHostName();
    if (isFirstMatch) ownRank_ = checkIn.rank;
    for (const auto& [token, client] : waiting_) {
      if (ownRank_ && client.connectionMode() == ConnectionMode::persistent &&
          (isFirstMatch || token == member.contact.token))
        mailbox_.post(client.member.contact, {kRootSender, tags::kRootRank, wire::encode(*ownRank_)});
    }
  }

  // Gives each member its address on the network by which the most ranks reach the root, so that they reach each other.
  std::vector<Member> membersOnOneNetwork() const {
    std::map<std::string, int> ranksByNetwork;
    for (const auto& [token, client] : waiting_) {
      for (const RouteToRoot& route : client.routes) ++ranksByNetwork[route.root.host()];
    }
    std::vector<Member> members(members_.size());
    for (const auto& [token, client] : waiting_) {
      Address& address = (members[client.rank] = client.member).contact.address;
      // All ranks list their routes in one order, so they also agree on which of two equal networks is the first.
      const auto best = std::ranges::max_element(
          client.routes, {}, [&](const RouteToRoot& route) { return ranksByNetwork[route.root.host()]; });
      if (best != client.routes.end()) address = best->own.withPort(address.port());
    }
    return members;
  }

  // The list of members goes down a tree, and a rank that died would leave its subtree waiting. So the root stays until
  // the connected ranks have checked out, and reports any death until then.
  void distribute() {
    const RootAnswer success{.members = membersOnOneNetwork()};
    // With NCCL_COMM_ID, a rank that has its answer may at once check in for its next communicator, at the same port.
    // That check-in must not reach this root.
    mailbox_.stopListening();
    mailbox_.post(members_.at(0).contact, {kRootSender, tags::kAnswer, wire::encode(success)});
    const auto isWatched = [](const auto& entry) {
      return entry.second.connectionMode() == ConnectionMode::persistent;
    };
    while (std::ranges::any_of(waiting_, isWatched)) {
      const std::optional<Message> message = nextMessage();
      if (!message) continue;
      if (message->tag == tags::kCheckOut) waiting_.erase(message->origin);
      requireNoDeparture(*message);
    }
  }

  // Waits for a message. Returns nothing after sending the one warning about missing ranks, and throws at the timeout.
  std::optional<Message> nextMessage() {
    const bool mayWarn = !hasWarned_ && limits_.warning < limits_.init;
    const Deadline deadline = began_ ? Deadline(*began_ + (mayWarn ? limits_.warning : limits_.init)) : std::nullopt;
    Message message{};
    const std::error_code error = mailbox_.receive({}, message, {stop_, deadline});
    if (!error) return message;
    if (error != std::errc::timed_out) throw systemError("let ranks in at the bootstrap root", error.value());
    if (!mayWarn) {
      expected_ = 0;
      throw Error(ncclSystemError, fmt::format("Init gave up after TUTTI_INIT_TIMEOUT={} s. {}", limits_.init.count(),
                                               describeMissing()));
    }
    hasWarned_ = true;
    const auto lowest = std::ranges::min_element(waiting_, {}, [](const auto& entry) { return entry.second.rank; });
    answer(lowest->second,
           {.warning = fmt::format("Init has waited {} s. {}", limits_.warning.count(), describeMissing())});
    return std::nullopt;
  }

  void requireNoDeparture(const Message& message) {
    const auto client = waiting_.find(message.origin);
    if ((message.tag != Mailbox::kLost && message.tag != Mailbox::kLeft) || client == waiting_.end()) return;
    const int rank = client->second.rank;
    waiting_.erase(client);
    throw Error(ncclRemoteError, fmt::format("Rank {} on {} {} during init.", rank, members_.at(rank).place(),
                                             message.tag == Mailbox::kLost ? "died" : "gave up or was aborted"));
  }

  std::string describeMissing() const {
    std::vector<int> missing;
    if (std::ssize(members_) == first_.ranks) {
      for (const auto& [token, client] : waiting_) missing.push_back(client.rank);
      std::ranges::sort(missing);
      return fmt::format("All ranks joined, but {} is stopped or cut off, and holds up {}.", nameRanks({missing[0]}),
                         nameRanks(missing));
    }
    for (int rank = 0; rank < first_.ranks; ++rank) {
      if (!members_.contains(rank)) missing.push_back(rank);
    }
    const std::string reach =
        fmt::format(" Ranks on other machines must be able to reach {}, which NCCL_SOCKET_IFNAME chooses.",
                    mailbox_.contact().address.host());
    return fmt::format("Of {} ranks, {} did not join. {}{}", first_.ranks, nameRanks(missing),
                       members_.size() == 1
                           ? "Only one came, so most likely each rank made its own id: call ncclGetUniqueId once, and "
                             "give its result to all."
                           : "Check that each was started, and was given this same unique id and not one of its own.",
                       reach);
  }

  // Sends the error to every rank that has checked in. It then goes on answering for a while, so that late ranks get
  // the same error and not a refused connection.
  void refuse(const Error& error) {
    const RootAnswer refusal{.error = RemoteError::of(error)};
    for (const auto& [token, client] : waiting_) answer(client, refusal);
    const WaitLimit limit{stop_, Clock::now() + std::min<Clock::duration>(limits_.init, kLatecomerTimeout)};
    for (Message message{}; arrivals_ < expected_ && !mailbox_.receive({.tag = tags::kCheckIn}, message, limit);) {
      const auto checkIn = wire::decode<CheckIn>(message.body);
      if (waiting_.emplace(checkIn.member.contact.token, checkIn).second) ++arrivals_;
      if (checkIn.ranks != 0) answer(checkIn, refusal);
    }
  }

  void answer(const CheckIn& client, const RootAnswer& body) {
    mailbox_.post(client.member.contact, {kRootSender, tags::kAnswer, wire::encode(body)}, ConnectionMode::oneShot);
  }

  Mailbox& mailbox_;
  std::stop_token stop_;
  TimeLimits limits_;
  CheckIn first_;
  Deadline began_;
  bool hasWarned_ = false;
  int arrivals_ = 0;
  int expected_ = 0;            // The largest rank count that any rank has given.
  std::optional<int> ownRank_;  // A rank that is in this process.
  std::map<int, Member> members_;
  std::map<uint64_t, CheckIn> waiting_;  // By token: the ranks that have checked in, and not yet out.
};

}  // namespace

void runBootstrapRoot(const std::stop_token& stop, std::unique_ptr<Mailbox> mailbox, const TimeLimits& limits) {
  beginLibraryThread("tutti-root");
  try {
    BootstrapRoot(*mailbox, stop, limits).run();
  } catch (...) {
    if (!stop.stop_requested()) logWarning(fmt::format("The bootstrap root failed. {}", currentError().what()));
  }
}

}  // namespace tutti
