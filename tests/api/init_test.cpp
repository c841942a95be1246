// The ways to make a communicator, its config, and the rendezvous.
#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <climits>
#include <cstring>

#include "support/check.h"
#include "support/environment.h"
#include "support/team.h"

namespace test {
namespace {

void expectWorking(Team& team) {
  team.expectIdentities();
  team.runEach({{.kind = Kind::AllGather}, {.kind = Kind::AllReduce}});
}

TEST(Init, JoinsRanksFromAThreadEach) {
  Team team(3);
  expectWorking(team);
  ncclResult_t state = ncclInternalError;
  EXPECT_EQ(ncclCommGetAsyncError(team[0].comm, &state), ncclSuccess);
  EXPECT_EQ(state, ncclSuccess);
}

TEST(Init, JoinsRanksFromOneThreadInAGroup) {
  Team team(4, Team::Unjoined{});
  const ncclUniqueId id = makeUniqueId();
  REQUIRE(group([&] {
    for (const int index : {3, 1, 2, 0}) {
      team[index].workspace->makeCurrent();
      REQUIRE(ncclCommInitRankConfig(&team[index].comm, team.size(), id, index, nullptr));
    }
  }));
  expectWorking(team);
}

TEST(Init, AllPutsEachRankOnItsListedDevice) {
  Team team(4, Team::Unjoined{});
  std::vector<int> devices;
  for (const Rank& rank : team) devices.push_back(rank.workspace->device());
  std::vector<ncclComm_t> comms(team.size());
  REQUIRE(ncclCommInitAll(comms.data(), team.size(), devices.data()));
  for (Rank& rank : team) rank.comm = comms[rank.index];
  team.expectIdentities();
  team.runFromOneThread(oneOfEach(team.size(), 1000));
}

TEST(Init, AllNeedsNoDeviceList) {
  Team team(1, Team::Unjoined{});
  REQUIRE(ncclCommInitAll(&team[0].comm, 1, nullptr));
  expectWorking(team);
}

TEST(Init, ScalableTakesFromOneIdToOneForEachRank) {
  for (const int count : {1, 2, 5}) {
    std::vector<ncclUniqueId> ids(count);
    for (ncclUniqueId& id : ids) id = makeUniqueId();
    Team team(5, Team::Unjoined{});
    team.run([&](Rank& rank) {
      REQUIRE(ncclCommInitRankScalable(&rank.comm, rank.size, rank.index, count, ids.data(), nullptr));
    });
    expectWorking(team);
  }
}

ncclResult_t initAlone(ncclConfig_t* config) {
  Team team(1, Team::Unjoined{});
  return ncclCommInitRankConfig(&team[0].comm, 1, makeUniqueId(), 0, config);
}

// Passes `config` in an allocation of exactly `size` bytes, so that AddressSanitizer sees any read beyond it.
ncclResult_t initAloneAs(int version, size_t size, ncclConfig_t config) {
  config.version = version;
  config.size = size;
  Bytes bytes(size, kPoison);
  std::memcpy(bytes.data(), &config, std::min(size, sizeof config));
  return initAlone(reinterpret_cast<ncclConfig_t*>(bytes.data()));
}

TEST(Config, AcceptsAValidValueInEveryField) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = config.splitShare = config.shrinkShare = config.collnetEnable = config.nvlinkCentricSched = 1;
  config.cgaClusterSize = config.trafficClass = 0;
  config.minCTAs = config.nvlsCTAs = config.nChannelsPerNetPeer = 2;
  config.maxCTAs = 4;
  config.CTAPolicy = NCCL_CTA_POLICY_ZERO;
  config.commName = "tutti";
  Team team(2, config);
  expectWorking(team);
}

TEST(Config, OfAnOlderCallerIsReadOnlyAsFarAsItsSizeAndVersionGo) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.CTAPolicy = 99;
  EXPECT_EQ(initAloneAs(NCCL_VERSION(2, 14, 3), offsetof(ncclConfig_t, minCTAs), config), ncclSuccess);
  EXPECT_EQ(initAloneAs(NCCL_VERSION(2, 18, 1), offsetof(ncclConfig_t, commName), config), ncclSuccess);
  EXPECT_EQ(initAloneAs(NCCL_VERSION(2, 26, 2), sizeof config, config), ncclSuccess);
  EXPECT_EQ(initAloneAs(NCCL_VERSION(2, 27, 0), sizeof config, config), ncclInvalidArgument);
}

TEST(Config, OfANewerCallerHasItsKnownFieldsReadAndTheRestIgnored) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  EXPECT_EQ(initAloneAs(NCCL_VERSION(2, 32, 3), sizeof config + 40, config), ncclSuccess);
  config.nvlinkCentricSched = 2;
  EXPECT_EQ(initAloneAs(NCCL_VERSION(2, 32, 3), sizeof config + 40, config), ncclInvalidArgument);
}

TEST(Config, WithABadFieldIsRefusedByName) {
  const auto expectRefused = [](const char* name, int ncclConfig_t::*field, int value, int maxCTAs = INT_MIN) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.maxCTAs = maxCTAs;
    config.*field = value;
    expectError(ncclInvalidArgument, name, [&] { return initAlone(&config); });
  };
  expectRefused("blocking", &ncclConfig_t::blocking, 2);
  expectRefused("cgaClusterSize", &ncclConfig_t::cgaClusterSize, -1);
  expectRefused("minCTAs", &ncclConfig_t::minCTAs, 0, 4);
  expectRefused("minCTAs", &ncclConfig_t::minCTAs, 5, 4);
  expectRefused("maxCTAs", &ncclConfig_t::minCTAs, 2);
  expectRefused("maxCTAs", &ncclConfig_t::maxCTAs, 0);
  expectRefused("splitShare", &ncclConfig_t::splitShare, 2);
  expectRefused("collnetEnable", &ncclConfig_t::collnetEnable, 2);
  expectRefused("CTAPolicy", &ncclConfig_t::CTAPolicy, 4);
  expectRefused("shrinkShare", &ncclConfig_t::shrinkShare, -1);
  expectRefused("nvlsCTAs", &ncclConfig_t::nvlsCTAs, 0);
  expectRefused("nChannelsPerNetPeer", &ncclConfig_t::nChannelsPerNetPeer, 65);
  expectRefused("nvlinkCentricSched", &ncclConfig_t::nvlinkCentricSched, 2);
}

TEST(Config, ThatWasNeverInitialisedIsRefused) {
  ncclConfig_t config{.size = sizeof config};
  expectError(ncclInvalidArgument, "NCCL_CONFIG_INITIALIZER", [&] { return initAlone(&config); });
}

ncclConfig_t nonBlocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

ncclResult_t stateOf(const Rank& rank) {
  ncclResult_t state = ncclInternalError;
  REQUIRE(ncclCommGetAsyncError(rank.comm, &state));
  return state;
}

TEST(NonBlocking, InitIsInProgressAndUnusableUntilEveryRankHasCome) {
  Team team(2, Team::Unjoined{});
  const ncclUniqueId id = makeUniqueId();
  ncclConfig_t config = nonBlocking();
  ASSERT_EQ(ncclCommInitRankConfig(&team[0].comm, 2, id, 0, &config), ncclInProgress);
  EXPECT_EQ(stateOf(team[0]), ncclInProgress);
  EXPECT_EQ(Operation(team[0], {}).issue(), ncclInvalidArgument);

  team[1].workspace->makeCurrent();
  const ncclResult_t started = ncclCommInitRankConfig(&team[1].comm, 2, id, 1, &config);
  team[0].workspace->makeCurrent();
  REQUIRE(settle(started, team[1].comm));
  REQUIRE(settle(ncclInProgress, team[0].comm));
  expectWorking(team);
}

TEST(NonBlocking, InitWhosePeerNeverComesCanBeAborted) {
  ncclConfig_t config = nonBlocking();
  for (const int index : {0, 1}) {
    ncclComm_t comm = nullptr;
    ASSERT_EQ(ncclCommInitRankConfig(&comm, 2, makeUniqueId(), index, &config), ncclInProgress);
    usleep(index * 50'000);  // once at once, and once when it has had time to reach the rendezvous
    EXPECT_EQ(ncclCommAbort(comm), ncclSuccess);
  }
}

TEST(NonBlocking, CanBeAskedForByTheEnvironmentOverTheConfig) {
  const Variable blocking("NCCL_COMM_BLOCKING", "0");
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 1;
  ncclComm_t comm = nullptr;
  EXPECT_EQ(ncclCommInitRankConfig(&comm, 2, makeUniqueId(), 0, &config), ncclInProgress);
  EXPECT_EQ(ncclCommAbort(comm), ncclSuccess);
}

TEST(NonBlocking, CommunicatorsRunCallsGroupsSplitAndFinalize) {
  Team team(3, nonBlocking());
  team.runEach(oneOfEach(3, 1000));
  team.runGrouped(oneOfEach(3, 100'000));
  team.runFromOneThread({Call{}});

  std::vector<ncclComm_t> children(3);
  team.run([&](Rank& rank) {
    REQUIRE(settle(ncclCommSplit(rank.comm, 0, -rank.index, &children[rank.index], nullptr), rank.comm));
    REQUIRE(settle(ncclInProgress, children[rank.index]));
  });
  Team(team, children, {2, 1, 0}).runEach({{.kind = Kind::AllGather}});
  team.run([](Rank& rank) { REQUIRE(settle(ncclCommFinalize(rank.comm), rank.comm)); });
}

// A loopback port that was free a moment ago, or 0 if the machine lacks that address family.
int freePort(int family) {
  sockaddr_in v4{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
  auto* address = family == AF_INET ? reinterpret_cast<sockaddr*>(&v4) : reinterpret_cast<sockaddr*>(&v6);
  socklen_t length = family == AF_INET ? sizeof v4 : sizeof v6;
  const int probe = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (bind(probe, address, length) == 0) getsockname(probe, address, &length);
  close(probe);
  return ntohs(family == AF_INET ? v4.sin_port : v6.sin6_port);
}

void expectRendezvousAt(const char* host, int family) {
  const int port = freePort(family);
  if (port == 0) GTEST_SKIP() << "needs the loopback address " << host;
  const Variable address("NCCL_COMM_ID", concat(host, ':', port));
  Team team(3, Team::Unjoined{});
  team.run([](Rank& rank) { REQUIRE(ncclCommInitRank(&rank.comm, rank.size, makeUniqueId(), rank.index)); });
  expectWorking(team);
}

TEST(CommId, LetsRanksMeetAtAnIpv4AddressWithoutSharingAnId) { expectRendezvousAt("127.0.0.1", AF_INET); }
TEST(CommId, LetsRanksMeetAtAHostName) { expectRendezvousAt("localhost", AF_INET); }
TEST(CommId, LetsRanksMeetAtAnIpv6Address) { expectRendezvousAt("[::1]", AF_INET6); }

TEST(CommId, IsRefusedWhenMalformed) {
  for (const char* value : {"127.0.0.1", "127.0.0.1:", "127.0.0.1:port", "127.0.0.1:70000", "[::1]"}) {
    const Variable address("NCCL_COMM_ID", value);
    ncclUniqueId id;
    expectError(ncclInvalidArgument, "NCCL_COMM_ID", [&] { return ncclGetUniqueId(&id); });
  }
}

TEST(SocketIfname, SelectsByPrefixOrExactNameFromAList) {
  const Variable family("NCCL_SOCKET_FAMILY", "AF_INET");
  for (const char* value : {"lo", "=lo", "absent,lo", "=absent,lo"}) {
    const Variable name("NCCL_SOCKET_IFNAME", value);
    const Log log;
    const Team team(2);
    expectLine(log.text(), R"(Bootstrap: Using lo:127\.0\.0\.1<)");
  }
}

TEST(SocketIfname, ThatMatchesNothingListsTheInterfacesThereAre) {
  for (const std::string value : {"absent", "=l"}) {
    const Variable name("NCCL_SOCKET_IFNAME", value);
    ncclUniqueId id;
    expectError(ncclInvalidUsage, value + R"(.* lo 127\.0\.0\.1)", [&] { return ncclGetUniqueId(&id); });
  }
}

TEST(UniqueIds, Differ) {
  const ncclUniqueId first = makeUniqueId();
  const ncclUniqueId second = makeUniqueId();
  EXPECT_NE(std::memcmp(first.internal, second.internal, sizeof first.internal), 0);
}

}  // namespace
}  // namespace test
