#include "bootstrap/rendezvous.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/process.h"
#include "base/rank_list.h"
#include "base/retry.h"
#include "base/wire.h"
#include "bootstrap/interface.h"
#include "bootstrap/job_identity.h"
#include "bootstrap/reachability.h"
#include "bootstrap/root.h"

namespace tutti {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr uint64_t kIdMagic = 0x64'49'69'74'74'75'54;  // "TuttiId"

// The fixed frame inside an ncclUniqueId.
struct IdFrame {
  uint64_t magic;
  uint64_t token;
  Address address;
  int32_t pid;
  std::array<char, 32> hostName;    // Cut short, or padded with zeros.
  std::array<char, 48> otherHosts;  // The hostBytes() of as many further addresses as fit, and then zeros.
};
static_assert(sizeof(IdFrame) <= sizeof(ncclUniqueId));

// Where the bootstrap root is.
struct RootInfo {
  Member root;  // With NCCL_COMM_ID, only its contact is known.
  bool isAtCommId;
  std::vector<Address> addresses = {root.contact.address};  // All at which it listens, best first.

  ncclUniqueId encode() const {
    IdFrame frame{.magic = kIdMagic, .token = root.contact.token, .address = root.contact.address, .pid = root.pid};
    root.hostName.copy(frame.hostName.data(), frame.hostName.size());
    size_t used = 0;
    for (Address address : std::span(addresses).subspan(1)) {
      const std::span<char> host = address.hostBytes();
      if (used + host.size() > frame.otherHosts.size()) break;
      std::ranges::copy(host, &frame.otherHosts[std::exchange(used, used + host.size())]);
    }
    ncclUniqueId id{};
    std::memcpy(id.internal, &frame, sizeof frame);
    return id;
  }
};

// With NCCL_COMM_ID no id is passed around, so every process derives the root's token from the port and the
// job's identity.
RootInfo rootAtCommId(const Address& commId, const Settings& settings) {
  const std::string identity = jobIdentity(settings);
  if (identity.empty() && !commId.isLoopback())
    throw Error(ncclInvalidUsage, describeMissingIdentity("NCCL_COMM_ID=" + settings.text("NCCL_COMM_ID")));
  uint64_t token = kIdMagic + commId.port();
  for (const char letter : identity) token = scramble(token) + static_cast<unsigned char>(letter);
  return {.root = {.contact = {scramble(token), commId}}, .isAtCommId = true};
}

RootInfo readUniqueId(const ncclUniqueId& id, const Settings& settings) {
  if (const auto commId = InterfaceOptions::from(settings).commId) return rootAtCommId(*commId, settings);
  const auto frame = fromBytes<IdFrame>({id.internal, sizeof id.internal});
  if (frame.magic != kIdMagic || (frame.address.family() != AF_INET && frame.address.family() != AF_INET6)) {
    throw Error(ncclInvalidArgument,
                "The unique id did not come from Tutti's ncclGetUniqueId. Check that all 128 bytes "
                "reach every rank, and that every process loads the same library.");
  }
  const std::string hostName(frame.hostName.begin(), std::ranges::find(frame.hostName, '\0'));
  RootInfo info{.root = {.contact = {frame.token, frame.address}, .hostName = hostName, .pid = frame.pid},
                .isAtCommId = false};
  Address other = frame.address;
  const std::span<char> host = other.hostBytes();
  for (size_t at = 0; at < frame.otherHosts.size(); at += host.size()) {
    std::copy_n(&frame.otherHosts[at], host.size(), host.begin());
    if (!other.isSameHost(other.withAnyHost())) info.addresses.push_back(other);
  }
  return info;
}

std::unique_ptr<Mailbox> openMailbox(const Interface& interface, bool listensOnAllAddresses, const Settings& settings) {
  logInfo(Subsystem::bootstrap, "Bootstrap: Using {}:{}", interface.name, interface.address.text());
  return std::make_unique<Mailbox>(interface.address, randomToken(),
                                   Mailbox::Options{listensOnAllAddresses, connectTime(settings)});
}

struct Approach {
  std::unique_ptr<Mailbox> mailbox;
  std::vector<RouteToRoot> routes;
};

// Narrows the root's contact to an address that can be reached, and opens a mailbox on the interfaces that lead there.
Approach approach(RootInfo& info, const Settings& settings, const std::stop_token& stop) {
  const InterfaceOptions options = InterfaceOptions::from(settings);
  const std::vector<Interface> interfaces = listInterfaces();
  const auto interfaceTo = [&](const Address& root) {
    return chooseInterface(interfaces, options, sourceAddressFor(root));
  };
  std::vector<RouteToRoot> routes;
  for (const Address& root : findReachable(info.addresses, connectTime(settings), stop))
    routes.push_back({root, interfaceTo(root).address});
  const RouteToRoot first = routes[0];
  info.root.contact.address = first.root;
  std::erase_if(routes, [&](const RouteToRoot& route) { return route.own.family() != first.own.family(); });
  const bool hasSeveral =
      std::ranges::any_of(routes, [&](const RouteToRoot& route) { return !route.own.isSameHost(first.own); });
  return {openMailbox(interfaceTo(first.root), hasSeveral, settings), routes};
}

// One rank's side of the protocol with the bootstrap root.
class RootClient {
 public:
  RootClient(Mailbox& mailbox, RootInfo rootInfo, CheckIn checkIn, const Settings& settings, std::stop_token stop)
      : mailbox_(mailbox),
        rootInfo_(std::move(rootInfo)),
        checkIn_(std::move(checkIn)),
        limits_(settings),
        limit_{std::move(stop), Clock::now() + limits_.init} {}

  // With NCCL_COMM_ID rank 0 may not have started yet, so a refused connection is tried again. The root ignores a
  // check-in that it already has.
  void checkIn(ConnectionMode mode) {
    Deadline warning = Clock::now() + limits_.warning;
    while (true) {
      const std::error_code error = mailbox_.send(root(), checkInMessage(), {limit_.stop, soonerOf(warning)}, mode);
      if (!error) return;
      const bool rootMayBeLate = rootInfo_.isAtCommId && error == std::errc::connection_refused;
      if ((!isTransient(error) && !rootMayBeLate) || Clock::now() >= limit_.deadline) throw unreachable(error);
      if (warning && Clock::now() >= warning) {
        logWarning(fmt::format("Init has waited {} s. {}", limits_.warning.count(), unreachable(error).what()));
        warning.reset();
      }
      sleepFor(10ms, limit_.stop);
    }
  }

  // Returns the members, which come from the root or from our parent in the tree. Throws the root's error if it sends
  // one.
  std::vector<Member> awaitMembers() {
    // We wait a little longer than the root does, because its error names the ranks that are missing.
    limit_.deadline = Clock::now() + limits_.init + 2s;
    Mailbox::Wanted wanted{.tag = tags::kAnswer};
    if (checkIn_.connectionMode() == ConnectionMode::persistent) wanted.source = root();
    // Normally the root warns of missing ranks. In case its process is stopped, ranks 0 and 1 warn too, a while later.
    // It takes two, because one of them may be in that same process.
    Deadline warning = checkIn_.rank < 2 ? Deadline(Clock::now() + 2 * limits_.warning) : std::nullopt;
    std::optional<Message> early = wanted.source ? std::nullopt : awaitReceipt();
    while (true) {
      Message message = early.value_or(Message{});
      const std::error_code error = std::exchange(early, std::nullopt)
                                        ? std::error_code()
                                        : mailbox_.receive(wanted, message, {limit_.stop, soonerOf(warning)});
      if (std::exchange(warning, std::nullopt) && error == std::errc::timed_out && Clock::now() < limit_.deadline) {
        logWarning(fmt::format("Rank {} is still in init. Ranks are missing, or {} is stopped or cut off.",
                               checkIn_.rank, nameRoot()));
        continue;
      }
      if (error) throw unanswered(error);
      auto answer = wire::decode<RootAnswer>(message.body);
      if (answer.error) throw answer.error->toError();
      if (!answer.warning.empty()) logWarning(answer.warning);
      if (answer.members.empty()) continue;
      wire::require(std::ssize(answer.members) == checkIn_.ranks, "it has the wrong number of ranks");
      encodedAnswer_ = std::move(message.body);
      return std::move(answer.members);
    }
  }

  // The answer from which awaitMembers() took the members, for passing on to our children.
  const Bytes& encodedAnswer() const { return encodedAnswer_; }

  void checkOut() {
    if (checkIn_.connectionMode() == ConnectionMode::persistent)
      mailbox_.post(root(), {checkIn_.rank, tags::kCheckOut});
  }

 private:
  const Contact& root() const { return rootInfo_.root.contact; }
  Deadline soonerOf(const Deadline& other) const { return other ? std::min(other, limit_.deadline) : limit_.deadline; }
  Message checkInMessage() const { return {checkIn_.rank, tags::kCheckIn, wire::encode(checkIn_)}; }

  // A root whose listen queue overflows can lose a one-shot check-in with no error at its sender. So this repeats the
  // check-in until any answer comes, and returns that.
  std::optional<Message> awaitReceipt() {
    for (auto pause = 1000ms + checkIn_.rank % 1000 * 1ms; Clock::now() < limit_.deadline;
         pause = std::min(2 * pause, 16000ms)) {
      Message message{};
      const auto error =
          mailbox_.receive({.tag = tags::kAnswer}, message, {limit_.stop, soonerOf(Clock::now() + pause)});
      if (!error) return message;
      if (error != std::errc::timed_out) throw unanswered(error);
      mailbox_.post(root(), checkInMessage(), ConnectionMode::oneShot);
    }
    return std::nullopt;
  }

  std::string nameRoot() {
    if (rootInfo_.isAtCommId) return fmt::format("rank 0 at {} (NCCL_COMM_ID)", root().address.text());
    Message message{};
    if (!mailbox_.receive({.tag = tags::kRootRank}, message, {{}, Clock::now()}))
      rootRank_ = wire::decode<int>(message.body);
    if (!rootRank_) return fmt::format("the bootstrap root on {}, which made the id,", rootInfo_.root.place());
    return fmt::format("rank {} on {}, which made the id,", *rootRank_, rootInfo_.root.place());
  }

  Error unreachable(std::error_code error) {
    const std::string action = fmt::format("reach the bootstrap root at {}", root().address.text());
    if (error == std::errc::permission_denied) return unanswered(error);
    if (error == std::errc::too_many_files_open) return systemError(action, error.value());
    const std::string failure = fmt::format("Cannot {}: {}.", action, error.message());
    if (rootInfo_.isAtCommId)
      return {ncclSystemError, failure + " So rank 0 did not join: check that it runs at the address in NCCL_COMM_ID."};
    return {
        error == std::errc::connection_refused ? ncclRemoteError : ncclSystemError,
        fmt::format("{} An id serves one communicator, and {} must stay alive and within reach until init ends. If "
                    "that is another machine, set NCCL_SOCKET_IFNAME there to an interface that this one can reach.",
                    failure, nameRoot())};
  }

  Error unanswered(std::error_code error) {
    if (error == std::errc::timed_out) {
      return {ncclSystemError,
              fmt::format("Rank {} had no answer within TUTTI_INIT_TIMEOUT={} s: {} is stopped or cut off.",
                          checkIn_.rank, limits_.init.count(), nameRoot())};
    }
    if (error == std::errc::permission_denied && rootInfo_.isAtCommId) {
      return {ncclInvalidUsage,
              fmt::format("{} did not let rank {} in. Check that no other job has that port. If the ranks "
                          "were launched apart, give all the same TUTTI_TOKEN and version of Tutti.",
                          capitalised(nameRoot()), checkIn_.rank)};
    }
    if (error == std::errc::too_many_files_open) return systemError("hear from the bootstrap root", error.value());
    return {ncclRemoteError, fmt::format("{} died or gave up during init.", capitalised(nameRoot()))};
  }

  Mailbox& mailbox_;
  RootInfo rootInfo_;
  CheckIn checkIn_;
  TimeLimits limits_;
  WaitLimit limit_;
  std::optional<int> rootRank_;
  Bytes encodedAnswer_;
};

}  // namespace

ncclUniqueId makeUniqueId(const Settings& settings) {
  if (const auto commId = InterfaceOptions::from(settings).commId) return rootAtCommId(*commId, settings).encode();
  const InterfaceOptions options = InterfaceOptions::from(settings);
  const std::vector<Interface> interfaces = listInterfaces();
  const std::vector<Address> addresses = addressesToPublish(interfaces, options);
  std::unique_ptr<Mailbox> mailbox = openMailbox(chooseInterface(interfaces, options), addresses.size() > 1, settings);
  const RootInfo rootInfo{.root = Member::here(*mailbox, {}), .isAtCommId = false, .addresses = addresses};
  // The thread is detached, because an ncclUniqueId is plain bytes and cannot own it. It ends when the ranks have met.
  std::thread(runBootstrapRoot, std::stop_token(), std::move(mailbox), TimeLimits(settings)).detach();
  return rootInfo.encode();
}

void checkUniqueId(const ncclUniqueId& id, const Settings& settings) { readUniqueId(id, settings); }

void dismissRoot(const ncclUniqueId& id, const Settings& settings, const std::stop_token& stop) {
  RootInfo rootInfo = readUniqueId(id, settings);
  const std::unique_ptr<Mailbox> mailbox = approach(rootInfo, settings, stop).mailbox;
  RootClient(*mailbox, rootInfo, {}, settings, stop).checkIn(ConnectionMode::oneShot);
}

std::unique_ptr<ControlPlane> joinRendezvous(const ncclUniqueId& id, int ranks, int rank, const Bytes& peerInfo,
                                             const Settings& settings, const std::stop_token& stop) {
  RootInfo rootInfo = readUniqueId(id, settings);
  std::jthread root;
  if (rootInfo.isAtCommId && rank == 0) {
    const Contact& contact = rootInfo.root.contact;
    root =
        std::jthread(runBootstrapRoot, std::make_unique<Mailbox>(contact.address, contact.token), TimeLimits(settings));
  }
  // The root lets in about 6000 ranks a second, so those of a large job take turns.
  if (rank > CheckIn::kPersistentRanks) sleepFor((rank - CheckIn::kPersistentRanks) * 200us, stop);
  auto [mailbox, routes] = approach(rootInfo, settings, stop);
  const CheckIn checkIn{.ranks = ranks, .rank = rank, .member = Member::here(*mailbox, peerInfo), .routes = routes};
  RootClient client(*mailbox, rootInfo, checkIn, settings, stop);
  client.checkIn(checkIn.connectionMode());
  std::vector<Member> members = client.awaitMembers();
  auto plane = std::make_unique<ControlPlane>(std::move(mailbox), rank, std::move(members), TimeLimits(settings));
  const WaitLimit limit{stop, Clock::now() + plane->limits().init};
  for (const int child : childrenInTree(rank, ranks))
    plane->sendIfAlive(child, tags::kAnswer, client.encodedAnswer(), limit);
  client.checkOut();
  const std::stop_callback stopRoot(stop, [source = root.get_stop_source()]() mutable { source.request_stop(); });
  if (root.joinable()) root.join();
  return plane;
}

}  // namespace tutti
