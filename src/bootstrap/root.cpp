#include "bootstrap/root.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/log.h"
#include "base/process.h"
#include "base/rank_list.h"
#include "bootstrap/encoding.h"

namespace tutti {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr int kHostSender = -1;
constexpr auto kLatecomerPatience = 60s;

class Host {
 public:
  Host(Mailbox& mailbox, std::stop_token stop, const TimeLimits& limits)
      : mailbox_(mailbox), stop_(std::move(stop)), limits_(limits) {}

  void run() {
    try {
      if (!collect()) return;
      spread();
    } catch (const Error& error) {
      if (!stop_.stop_requested()) refuse(error);
    }
  }

 private:
  // False if we are dismissed.
  bool collect() {
    while (first_.ranks == 0 || std::ssize(members_) < first_.ranks) {
      const std::optional<Message> message = nextMessage();
      if (!message) continue;
      requireNoDeparture(*message);
      if (message->tag != tags::kCheckIn) continue;
      std::string_view rest = message->body;
      const auto checkIn = take<CheckIn>(rest);
      if (checkIn.ranks == 0) return false;
      admit(checkIn, Member::decode(rest));
    }
    return true;
  }

  void admit(const CheckIn& checkIn, const Member& member) {
    if (first_.ranks == 0) {
      first_ = checkIn;
      began_ = Clock::now();
    }
    expected_ = std::max(expected_, checkIn.ranks);
    ++arrivals_;
    waiting_[member.contact.token] = {member.contact, checkIn};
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
    introduceOurselves(checkIn, member);
  }

  // If we die, the ranks can then say which of them did.
  void introduceOurselves(const CheckIn& checkIn, const Member& member) {
    const bool isNews = !ownRank_ && member.pid == getpid() && member.hostName == shortHostName();
    if (isNews) ownRank_ = checkIn.rank;
    for (const auto& [token, guest] : waiting_) {
      if (ownRank_ && guest.checkIn.persistence() == Persistence::kept && (isNews || token == member.contact.token))
        mailbox_.post(guest.contact, {kHostSender, tags::kHostRank, toBytes(*ownRank_)});
    }
  }

  // The list goes down a tree, which a death would break. So we stay until the ranks that we watch have checked out.
  void spread() {
    Bytes list = toBytes(ncclSuccess);
    for (const auto& [rank, member] : members_) list += toEntry(rank, member.encode());
    // With NCCL_COMM_ID, a rank that has its answer may come straight back for its next communicator.
    mailbox_.stopListening();
    mailbox_.post(members_.at(0).contact, {kHostSender, tags::kAnswer, list});
    const auto isWatched = [](const auto& entry) { return entry.second.checkIn.persistence() == Persistence::kept; };
    while (std::ranges::any_of(waiting_, isWatched)) {
      const std::optional<Message> message = nextMessage();
      if (!message) continue;
      if (message->tag == tags::kCheckOut) waiting_.erase(message->origin);
      requireNoDeparture(*message);
    }
  }

  // Nothing, if it was time to warn. Throws when the time is up.
  std::optional<Message> nextMessage() {
    const bool mayWarn = !hasWarned_ && limits_.warning < limits_.init;
    const Deadline deadline = began_ ? Deadline(*began_ + (mayWarn ? limits_.warning : limits_.init)) : std::nullopt;
    Message message{};
    const std::error_code error = mailbox_.receive({}, message, {stop_, deadline});
    if (!error) return message;
    if (error != std::errc::timed_out) throw systemError("let ranks in at the rendezvous", error.value());
    if (!mayWarn) {
      expected_ = 0;
      throw Error(ncclSystemError, fmt::format("Init gave up after TUTTI_INIT_TIMEOUT={} s. {}", limits_.init.count(),
                                               describeMissing()));
    }
    hasWarned_ = true;
    const auto lowest =
        std::ranges::min_element(waiting_, {}, [](const auto& entry) { return entry.second.checkIn.rank; });
    answer(lowest->second, toBytes(ncclInProgress) +
                               fmt::format("Init has waited {} s. {}", limits_.warning.count(), describeMissing()));
    return std::nullopt;
  }

  void requireNoDeparture(const Message& message) {
    const auto guest = waiting_.find(message.origin);
    if ((message.tag != Mailbox::kLost && message.tag != Mailbox::kFarewell) || guest == waiting_.end()) return;
    const int rank = guest->second.checkIn.rank;
    waiting_.erase(guest);
    throw Error(ncclRemoteError, fmt::format("Rank {} on {} {} during init.", rank, members_.at(rank).place(),
                                             message.tag == Mailbox::kLost ? "died" : "gave up or was aborted"));
  }

  std::string describeMissing() const {
    std::vector<int> missing;
    if (std::ssize(members_) == first_.ranks) {
      for (const auto& [token, guest] : waiting_) missing.push_back(guest.checkIn.rank);
      std::ranges::sort(missing);
      return fmt::format("All ranks joined, but {} is stopped or cut off, and holds up {}.", nameRanks({missing[0]}),
                         nameRanks(missing));
    }
    for (int rank = 0; rank < first_.ranks; ++rank) {
      if (!members_.contains(rank)) missing.push_back(rank);
    }
    return fmt::format("Of {} ranks, {} did not join. {}", first_.ranks, nameRanks(missing),
                       members_.size() == 1
                           ? "Only one came, so most likely each rank made its own id: call ncclGetUniqueId once, and "
                             "give its result to all."
                           : "Check that each was started, and was given this same unique id and not one of its own.");
  }

  // Latecomers get the same reason, and not a refused connection.
  void refuse(const Error& error) {
    const Bytes refusal = toOutcome(error);
    for (const auto& [token, guest] : waiting_) answer(guest, refusal);
    const WaitLimit limit{stop_, Clock::now() + std::min<Clock::duration>(limits_.init, kLatecomerPatience)};
    for (Message message{}; arrivals_ < expected_ && !mailbox_.receive({.tag = tags::kCheckIn}, message, limit);
         ++arrivals_) {
      std::string_view rest = message.body;
      const auto checkIn = take<CheckIn>(rest);
      if (checkIn.ranks != 0) answer({Member::decode(rest).contact, checkIn}, refusal);
    }
  }

  struct Guest {
    Contact contact;
    CheckIn checkIn;
  };

  void answer(const Guest& guest, const Bytes& body) {
    mailbox_.post(guest.contact, {kHostSender, tags::kAnswer, body}, Persistence::none);
  }

  Mailbox& mailbox_;
  std::stop_token stop_;
  TimeLimits limits_;
  CheckIn first_;
  Deadline began_;
  bool hasWarned_ = false;
  int arrivals_ = 0;
  int expected_ = 0;
  std::optional<int> ownRank_;
  std::map<int, Member> members_;
  std::map<uint64_t, Guest> waiting_;  // By token: those that have checked in, and not yet out.
};

}  // namespace

void runBootstrapRoot(const std::stop_token& stop, std::unique_ptr<Mailbox> mailbox, const TimeLimits& limits) {
  beginLibraryThread("tutti-host");
  try {
    Host(*mailbox, stop, limits).run();
  } catch (...) {
    if (!stop.stop_requested()) logWarning(fmt::format("The rendezvous failed. {}", currentError().what()));
  }
}

}  // namespace tutti
