// Choosing an interface, and the rendezvous over loopback.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <future>
#include <thread>

#include "base/error.h"
#include "bootstrap/interface.h"
#include "bootstrap/rendezvous.h"
#include "bootstrap/root.h"

namespace tutti {
namespace {

Address numeric(const std::string& host) {
  return Address::parse((host.find(':') == std::string::npos ? host : "[" + host + "]") + ":1", AF_UNSPEC);
}

// Made-up interfaces, which are only compared and never opened.
Interface made(const char* name, const std::string& host) {
  return {name, numeric(host), numeric(host.find(':') == std::string::npos ? "255.255.255.0" : "ffff:ffff::")};
}

template <class Body>
std::string errorOf(Body body) {
  try {
    body();
    return "no error";
  } catch (const Error& error) {
    return error.what();
  }
}

#define EXPECT_SAYS(text, words) EXPECT_NE((text).find(words), std::string::npos) << (text)

TEST(InterfaceChoice, PrefersInfiniBandThenRealThenDockerThenLoopbackThenVirbr) {
  std::vector<Interface> all = {made("virbr0", "203.0.113.1"), made("lo", "127.0.0.1"), made("docker0", "203.0.113.2"),
                                made("eno1", "192.0.2.7"), made("ib0", "198.51.100.7")};
  for (; !all.empty(); all.pop_back()) EXPECT_EQ(chooseInterface(all, {}).name, all.back().name);
}

TEST(InterfaceChoice, ObeysNamesFamilyAndTheSubnetOfCommId) {
  const std::vector<Interface> all = {made("lo", "127.0.0.1"), made("eth0", "192.0.2.7"), made("eth1", "198.51.100.7"),
                                      made("lo", "::1"),       made("eth1", "fe80::1"),   made("eth1", "2001:db8::1")};
  EXPECT_EQ(chooseInterface(all, {"eth1,eth0"}).name, "eth0");
  EXPECT_EQ(chooseInterface(all, {"^=lo,eth0"}).address.host(), "198.51.100.7");
  EXPECT_EQ(chooseInterface(all, {"", AF_INET6}).address.host(), "2001:db8::1");
  EXPECT_EQ(chooseInterface(all, {"eth0", AF_UNSPEC, numeric("198.51.100.9")}).name, "eth1");
  const std::string error = errorOf([&] { chooseInterface(all, {"eth2"}); });
  EXPECT_SAYS(error, "NCCL_SOCKET_IFNAME=eth2 matches no interface");
  EXPECT_SAYS(error, "lo 127.0.0.1, eth0 192.0.2.7, eth1 198.51.100.7");
}

TEST(InterfaceChoice, PublishesEveryAddressThatMayLeadElsewhereUnlessInterfacesAreNamed) {
  const std::vector<Interface> all = {
      made("lo", "127.0.0.1"),   made("docker0", "203.0.113.2"), made("usb0", "169.254.0.2"), made("eth0", "192.0.2.7"),
      made("eth0", "192.0.2.8"), made("eth1", "2001:db8::1"),    made("ib0", "198.51.100.7")};
  const auto published = [&](const char* names) {
    std::string text;
    for (const Address& address : addressesToPublish(all, {names})) text += address.host() + " ";
    return text;
  };
  EXPECT_EQ(published(""), "198.51.100.7 192.0.2.7 ");
  EXPECT_EQ(published("^docker,ib"), "192.0.2.7 ");
  EXPECT_EQ(published("eth,ib"), "192.0.2.7 ");
  EXPECT_EQ(published("lo"), "127.0.0.1 ");
}

TEST(CommId, MalformedValuesSayWhatToWrite) {
  for (const char* text : {"127.0.0.1", "127.0.0.1:", "127.0.0.1:0", "127.0.0.1:70000", "127.0.0.1:80x", ":80",
                           "::1:80", "[::1:80", "[x]:80"}) {
    EXPECT_SAYS(errorOf([&] { Address::parse(text, AF_UNSPEC); }), "Write ipv4:port");
  }
}

class Rendezvous : public testing::Test {
 protected:
  void SetUp() override { setenv("NCCL_SOCKET_IFNAME", "lo", 1); }
  void TearDown() override {
    for (const char* name : {"NCCL_SOCKET_FAMILY", "TUTTI_INIT_TIMEOUT"}) unsetenv(name);
  }

  // Each claim is (nranks, rank).
  static auto join(const std::vector<std::pair<int, int>>& claims) {
    const Settings settings = Settings::fromEnvironment();
    const ncclUniqueId id = makeUniqueId(settings);
    std::vector<std::future<std::unique_ptr<ControlPlane>>> planes;
    planes.reserve(claims.size());
    for (const auto& claim : claims) {
      planes.push_back(std::async(std::launch::async, [=] {
        return joinRendezvous(id, claim.first, claim.second, "info " + std::to_string(claim.second), settings, {});
      }));
    }
    return planes;
  }

  static void expectAllFail(const std::vector<std::pair<int, int>>& claims, const char* words) {
    for (auto& plane : join(claims)) {
      const std::string error = errorOf([&] { plane.get(); });
      EXPECT_SAYS(error, words);
    }
  }
};

ptrdiff_t openDescriptors() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

TEST_F(Rendezvous, EveryRankGetsAllPeerInfoOverAFewConnectionsEach) {
  constexpr int kRanks = 48;
  const ptrdiff_t before = openDescriptors();
  std::vector<std::pair<int, int>> claims(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) claims[rank] = {kRanks, rank};
  std::vector<std::unique_ptr<ControlPlane>> planes;
  for (auto& plane : join(claims)) planes.push_back(plane.get());
  for (const auto& plane : planes) {
    for (int rank = 0; rank < kRanks; ++rank) ASSERT_EQ(plane->peerInfo(rank), "info " + std::to_string(rank));
  }
  EXPECT_LT(openDescriptors() - before, 10 * kRanks);
}

TEST_F(Rendezvous, WorksOverIpv6) {
  if (std::ranges::none_of(listInterfaces(), [](const Interface& each) { return each.address.isV6Loopback(); }))
    GTEST_SKIP() << "loopback has no IPv6 address";
  setenv("NCCL_SOCKET_FAMILY", "AF_INET6", 1);
  for (auto& plane : join({{2, 0}, {2, 1}})) EXPECT_EQ(plane.get()->peerInfo(1), "info 1");
}

TEST_F(Rendezvous, TwoClaimsToOneRankFailOnAll) { expectAllFail({{3, 0}, {3, 1}, {3, 1}}, "Two callers claim rank 1"); }

TEST_F(Rendezvous, DifferentRankCountsFailOnAll) { expectAllFail({{3, 0}, {4, 1}}, "Ranks disagree on nranks"); }

TEST_F(Rendezvous, RanksThatNeverComeAreNamed) {
  setenv("TUTTI_INIT_TIMEOUT", "1", 1);
  expectAllFail({{4, 0}, {4, 2}}, "TUTTI_INIT_TIMEOUT=1 s. Of 4 ranks, ranks 1, 3 did not join.");
}

constexpr int kLateRank = CheckIn::kPersistentRanks;

Message awaitMessage(Mailbox& mailbox) {
  Message message{};
  EXPECT_FALSE(mailbox.receive({}, message, {{}, std::chrono::steady_clock::now() + std::chrono::seconds(30)}));
  return message;
}

TEST_F(Rendezvous, ARankWithoutAConnectionChecksInAgainUntilItIsAnswered) {
  const Settings settings = Settings::fromEnvironment();
  ncclUniqueId id = makeUniqueId(settings);
  dismissRoot(id, settings, {});
  // This mailbox takes the root's place. An id has the root's token and address after its first eight bytes.
  Mailbox root(numeric("127.0.0.1").withAnyPort(), 7);
  std::memcpy(id.internal + 8, &root.contact().token, 8);
  std::memcpy(id.internal + 16, &root.contact().address, sizeof(Address));
  auto rank = std::async(std::launch::async, [&] { joinRendezvous(id, kLateRank + 1, kLateRank, "", settings, {}); });
  const Bytes lost = awaitMessage(root).body;
  EXPECT_EQ(awaitMessage(root).body, lost);
  for (const RootAnswer& answer : {RootAnswer{}, RootAnswer{.error = RemoteError{ncclInvalidUsage, "Heard."}}})
    root.post(wire::decode<CheckIn>(lost).member.contact, {-1, tags::kAnswer, wire::encode(answer)});
  EXPECT_EQ(errorOf([&] { rank.get(); }), "Heard.");
}

TEST_F(Rendezvous, TheRootGivesAReceiptForEachCopyOfACheckInAndCountsItOnce) {
  setenv("TUTTI_INIT_TIMEOUT", "2", 1);
  auto rootMailbox = std::make_unique<Mailbox>(numeric("127.0.0.1").withAnyPort(), 7);
  const Contact contact = rootMailbox->contact();
  const std::jthread root(runBootstrapRoot, std::move(rootMailbox), TimeLimits(Settings::fromEnvironment()));
  Mailbox rank(numeric("127.0.0.1").withAnyPort(), 8);
  const CheckIn checkIn{.ranks = kLateRank + 1, .rank = kLateRank, .member = Member::here(rank, "")};
  for (int copy = 0; copy < 2; ++copy) {
    rank.post(contact, {kLateRank, tags::kCheckIn, wire::encode(checkIn)}, ConnectionMode::oneShot);
    EXPECT_EQ(awaitMessage(rank).body, wire::encode(RootAnswer{}));
  }
  const std::string text = wire::decode<RootAnswer>(awaitMessage(rank).body).error.value_or(RemoteError{}).text;
  EXPECT_SAYS(text, "ranks 0-511 did not join");
}

class Mailboxes : public testing::Test {
 protected:
  static std::unique_ptr<Mailbox> open(uint64_t token) {
    return std::make_unique<Mailbox>(numeric("127.0.0.1").withAnyPort(), token);
  }
  static WaitLimit briefly() { return {{}, std::chrono::steady_clock::now() + std::chrono::seconds(30)}; }
  static Message next(Mailbox& mailbox, const Mailbox::Wanted& wanted) {
    Message message{};
    EXPECT_FALSE(mailbox.receive(wanted, message, briefly()));
    return message;
  }

  std::unique_ptr<Mailbox> one_ = open(1);
  std::unique_ptr<Mailbox> two_ = open(2);
  Message unused_{};
};

TEST_F(Mailboxes, KeepOrderPerTagAndThenSayThatTheSenderHasGone) {
  const Contact sender = two_->contact();
  for (const Message& message : {Message{0, 5, "a"}, {0, 6, Bytes(1 << 20, 'x')}, {0, 5, "b"}})
    ASSERT_FALSE(two_->send(one_->contact(), message, {}));
  two_->leave("bye");
  for (const Message& message : {Message{0, 5, "a"}, {0, 5, "b"}, {0, 6, Bytes(1 << 20, 'x')}})
    EXPECT_EQ(next(*one_, {0, message.tag, sender}).body, message.body);
  EXPECT_EQ(one_->receive({0, 5, sender}, unused_, briefly()), std::errc::connection_reset);
  EXPECT_EQ(next(*one_, {.tag = Mailbox::kLeft}).body, "bye");
}

TEST_F(Mailboxes, DropCallersWithoutTheToken) {
  const Contact guessed{3, one_->contact().address};
  std::ignore = two_->send(guessed, {0, 5, "forged"}, {});
  EXPECT_EQ(two_->receive({.source = guessed}, unused_, briefly()), std::errc::permission_denied);
  two_->post(one_->contact(), {0, 5, "true"});
  EXPECT_EQ(next(*one_, {}).body, "true");
}

TEST_F(Mailboxes, RefuseAMessageOverTheLimit) {
  EXPECT_EQ(two_->send(one_->contact(), {0, 5, Bytes(kMaxMessageBytes + 1, 'x')}, {}), std::errc::message_size);
}

TEST_F(Mailboxes, GiveASubscriberWaitingAndLaterMessagesToAnswer) {
  two_->post(one_->contact(), {0, 5, "early"});
  two_->post(one_->contact(), {0, 6, "marker"});
  next(*one_, {.tag = 6});
  const Subscription echo = one_->subscribe(5, [&](const Message& message) {
    one_->post(two_->contact(), {1, 7, message.body + "!"});
  });
  two_->post(one_->contact(), {0, 5, "late"});
  EXPECT_EQ(next(*two_, {1, 7}).body, "early!");
  EXPECT_EQ(next(*two_, {1, 7}).body, "late!");
}

TEST_F(Mailboxes, CarryOneShotMessagesWithoutKeepingConnections) {
  constexpr int kMessages = 300;
  for (int index = 0; index < kMessages; ++index) two_->post(one_->contact(), {index, 5}, ConnectionMode::oneShot);
  for (int index = 0; index < kMessages; ++index) EXPECT_EQ(next(*one_, {index, 5}).origin, 0);
}

}  // namespace
}  // namespace tutti
