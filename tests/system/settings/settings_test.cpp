// Tests of settings through the C API: from files, with mistakes, with extreme values, and differing between ranks.
#include <gtest/gtest.h>
#include <tutti.h>

#include <fstream>

#include "base/settings/settings.h"
#include "base/settings/sources.h"
#include "support/check.h"
#include "support/environment.h"
#include "support/team.h"

namespace test {
namespace {

using Assignments = std::vector<std::pair<const char*, const char*>>;

class Variables {
 public:
  explicit Variables(const Assignments& assignments) {
    for (const auto& [name, value] : assignments) variables_.emplace_back(name, value);
  }

 private:
  std::deque<Variable> variables_;
};

class ConfFile {
 public:
  explicit ConfFile(const std::string& text) { std::ofstream(path()) << text; }
  std::string path() const { return folder_.file(".nccl.conf"); }
  std::string folder() const { return folder_.file(""); }

 private:
  TemporaryFolder folder_;
};

tuttiPlan_t planOfLargeAllReduce(const Assignments& assignments = {}) {
  const Variables variables(assignments);
  Team team(2);
  tuttiPlan_t plan{};
  REQUIRE(tuttiCommGetPlan(team[0].comm, "AllReduce", size_t{1} << 28, ncclFloat32, &plan));
  return plan;
}

std::string logOfInit(const Assignments& assignments, const char* level = "INFO") {
  const Variables variables(assignments);
  const Log log(level);
  const Team team(2);
  return log.text();
}

// A rank's settings are read during its call, so one thread can give each rank of a group its own.
ncclResult_t joinWith(Team& team, const std::vector<Assignments>& assignmentsOfRank) {
  const ncclUniqueId id = makeUniqueId();
  return group([&] {
    for (Rank& rank : team) {
      const Variables variables(assignmentsOfRank.at(rank.index));
      rank.workspace->makeCurrent();
      REQUIRE(ncclCommInitRank(&rank.comm, rank.size, id, rank.index));
    }
  });
}

TEST(ConfFiles, SteerTheLibraryUnlessTheEnvironmentSaysOtherwise) {
  const ConfFile file("NCCL_ALGO=Tree\r\nexport NCCL_PROTO = 'LL'\r\n");
  const Variable home("HOME", file.folder());
  const Variable unset("NCCL_ALGO", std::nullopt);
  EXPECT_STREQ(planOfLargeAllReduce().algorithm, "Tree");
  EXPECT_STREQ(planOfLargeAllReduce().protocol, "LL");
  EXPECT_STREQ(planOfLargeAllReduce({{"NCCL_ALGO", "Ring"}}).algorithm, "Ring");
  expectLine(logOfInit({}), R"(NCCL_PROTO set by .*/\.nccl\.conf:2 to LL$)");
}

TEST(ConfFiles, OfTheSystemComeAfterTheUsers) {
  const ConfFile system("NCCL_ALGO=Tree\nNCCL_PROTO=LL\nNCCL_NET=IB\n");
  const ConfFile user("NCCL_PROTO=LL128\nNCCL_NET=IB\n");
  const Variable named("NCCL_CONF_FILE", user.path());
  const Variable net("NCCL_NET", "Socket");
  const Variable unset("NCCL_ALGO", std::nullopt);
  const tutti::Settings settings(tutti::SettingSources::read(system.path()));
  EXPECT_EQ(settings.text("NCCL_ALGO"), "Tree");
  EXPECT_EQ(settings.text("NCCL_PROTO"), "LL128");
  EXPECT_EQ(settings.text("NCCL_NET"), "Socket");
}

TEST(ConfFiles, SetUpTheLog) {
  const TemporaryFolder folder;
  const ConfFile file(concat("NCCL_DEBUG=INFO\nNCCL_DEBUG_SUBSYS=TUNING\nNCCL_DEBUG_FILE=", folder.file("log")));
  const LogSettings unset(std::nullopt, std::nullopt, std::nullopt);
  const Variable named("NCCL_CONF_FILE", file.path());
  ncclResetDebugInit();
  Team(2).runEach({{}});
  const std::string text = readFile(folder.file("log"));
  expectLine(text, "AllReduce: .* -> Algo");
  EXPECT_EQ(countLines(text, "Init COMPLETE"), 0) << text;
}

TEST(ConfFiles, ThatAreDamagedFailInitWithTheLineEvenIfTheyAlsoSetUpTheLog) {
  const TemporaryFolder folder;
  const ConfFile file(concat("NCCL_DEBUG=WARN\nNCCL_DEBUG_FILE=", folder.file("log"), "\nNCCL_ALGO=“Ring”\n"));
  const LogSettings unset(std::nullopt, std::nullopt, std::nullopt);
  const Variable named("NCCL_CONF_FILE", file.path());
  ncclResetDebugInit();
  ncclComm_t comm = nullptr;
  EXPECT_EQ(ncclCommInitAll(&comm, 1, nullptr), ncclInvalidUsage);
  expectLine(readFile(folder.file("log")), R"(NCCL WARN .*\.nccl\.conf:3: .*curly quotes)");
}

TEST(Findings, AreGivenOnceHoweverManyRanksAndCommunicatorsThereAre) {
  const Variables variables({{"NCCL_PORTO", "LL"}, {"NCCL_LL_BUFFSIZE", "1"}, {"NCCL_NVLS_ENABLE", "0"}});
  const Log log;
  const Team first(3);
  const Team second(2);
  for (const char* line : {"WARN NCCL_PORTO .*NCCL_PROTO", "WARN NCCL_LL_BUFFSIZE has no effect",
                           "INFO NCCL_NVLS_ENABLE=0 has no effect"}) {
    EXPECT_EQ(countLines(log.text(), line), 1) << line << '\n' << log.text();
  }
}

TEST(Debug, VersionLogsTheVersionAlone) {
  testing::internal::CaptureStdout();
  const std::string file = logOfInit({}, "VERSION");
  const std::string out = testing::internal::GetCapturedStdout();
  EXPECT_EQ(file, "") << "NCCL_DEBUG_FILE applies from WARN up";
  EXPECT_EQ(countLines(out, "."), 1) << out;
  expectLine(out, "^NCCL version ");
}

TEST(Switches, MayBeWords) {
  for (const char* word : {"true", "ON", "yes", "false", "off", "No"}) {
    const Variable noP2p("NCCL_P2P_DISABLE", word);
    const Log log;
    Team(2).runEach({{}});
    const bool isYes = std::string("true ON yes").find(word) != std::string::npos;
    expectLine(log.text(), linkPattern("0", "1", isYes ? "SHM" : "P2P"));
  }
}

TEST(SocketFamily, ChoosesTheAddressInAnyCase) {
  expectLine(logOfInit({{"NCCL_SOCKET_FAMILY", "af_inet"}}), R"(Bootstrap: Using lo:127\.0\.0\.1<)");
  if (countLines(readFile("/proc/net/if_inet6"), "^0{31}1 ") == 0) GTEST_SKIP() << "needs the address ::1";
  expectLine(logOfInit({{"NCCL_SOCKET_FAMILY", "af_inet6"}}), "Bootstrap: Using lo:::1");
}

TEST(HostId, DecidesWhichRanksShareANode) {
  const Log log;
  Team team(3, Team::Unjoined{});
  REQUIRE(joinWith(team, {{{"NCCL_HOSTID", "a"}}, {{"NCCL_HOSTID", "b"}}, {{"NCCL_HOSTID", "a"}}}));
  expectLine(log.text(), "rank 1 nRanks 3 nNodes 2 localRanks 1 localRank 0");
  expectLine(log.text(), "rank 2 nRanks 3 nNodes 2 localRanks 2 localRank 1");
}

TEST(Backend, IsTheOneThatIsNamed) {
  tuttiBackend_t backend = tuttiBackendCuda;
  const Variable host("TUTTI_BACKEND", "Host");
  REQUIRE(tuttiGetBackend(&backend));
  EXPECT_EQ(backend, tuttiBackendHost);
  const Variable unknown("TUTTI_BACKEND", "rocm");
  expectError(ncclInvalidUsage, "rocm.*cuda or host", [&] { return tuttiGetBackend(&backend); });
}

// The bytes of all the shared mappings of this process.
int64_t sharedBytes() {
  int64_t total = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string range, rights, rest; maps >> range >> rights && std::getline(maps, rest);) {
    if (rights != "rw-s" || rest.find("/memfd:") == std::string::npos) continue;
    total += std::stoull(range.substr(range.find('-') + 1), nullptr, 16) - std::stoull(range, nullptr, 16);
  }
  return total;
}

TEST(BuffSize, SetsTheMemoryOfEachLink) {
  const auto mappedWith = [](const char* size) {
    const Variables variables({{"NCCL_BUFFSIZE", size}, {"NCCL_P2P_DISABLE", "1"}, {"NCCL_MAX_NCHANNELS", "1"}});
    const int64_t before = sharedBytes();
    Team team(2);
    team.runEach({{}});
    return sharedBytes() - before;
  };
  const int64_t atOne = mappedWith("1048576");
  const int64_t perMebibyte = mappedWith("2097152") - atOne;
  EXPECT_GE(perMebibyte, 2 << 20) << "a ring of two has two links";
  EXPECT_EQ(mappedWith("4M") - atOne, 3 * perMebibyte);
}

void expectExactResultsWithEveryProtocol(size_t bytes) {
  const Variable protocols("NCCL_PROTO", "Simple;AllGather:LL;Reduce:LL;ReduceScatter:LL128;Broadcast:LL128");
  Team(3).run([&](Rank& rank) {
    runEach(rank, oneOfEach(rank.size, bytes));
    runGrouped(rank, ringShift(rank, 50'021));
  });
}

TEST(BuffSize, ThatIsOddIsRoundedWithAWarningAndCorruptsNothing) {
  const Variable channels("NCCL_MAX_NCHANNELS", "1");
  for (const auto& [asked, used] : Assignments{{"1000000", "999424"},
                                               {"1", "8192"},
                                               {"0", "8192"},
                                               {"-4096", "8192"},
                                               {"4294967296", "67108864"},
                                               {"0x7fffffffffffffff", "67108864"},
                                               {"99999999999999999999", "the default"}}) {
    SCOPED_TRACE(asked);
    const Variable size("NCCL_BUFFSIZE", asked);
    const Log log("WARN");
    expectExactResultsWithEveryProtocol(std::string_view(used) == "8192" ? 100'000 : 3'000'000);
    expectLine(log.text(), concat("NCCL WARN NCCL_BUFFSIZE=.* ", used, " is used"));
  }
}

TEST(Channels, FollowNcclsRulesWhereTheBoundsConflict) {
  const auto channels = [](const Assignments& bounds) { return planOfLargeAllReduce(bounds).channels; };
  EXPECT_EQ(channels({{"NCCL_MIN_NCHANNELS", "4"}, {"NCCL_MAX_NCHANNELS", "1"}}), 4);
  EXPECT_EQ(channels({{"NCCL_MIN_CTAS", "4"}, {"NCCL_MAX_CTAS", "1"}}), 1);
  EXPECT_EQ(channels({{"NCCL_MAX_NCHANNELS", "4"}, {"NCCL_MAX_CTAS", "1"}}), 1);
  EXPECT_EQ(channels({{"NCCL_MIN_NCHANNELS", "3"}, {"NCCL_MIN_CTAS", "5"}, {"NCCL_MAX_NCHANNELS", "1"}}), 5);
}

TEST(Channels, AnswerToTheirFormerNames) {
  EXPECT_EQ(planOfLargeAllReduce({{"NCCL_MAX_NRINGS", "1"}}).channels, 1);
  EXPECT_EQ(planOfLargeAllReduce({{"NCCL_MIN_NRINGS", "3"}, {"NCCL_MAX_NRINGS", "3"}}).channels, 3);
  EXPECT_EQ(planOfLargeAllReduce({{"NCCL_MAX_NRINGS", "2"}, {"NCCL_MAX_NCHANNELS", "1"}}).channels, 1);
}

TEST(Channels, InSillyNumbersCorruptNothing) {
  for (const char* name : {"NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS", "NCCL_MIN_CTAS", "NCCL_MAX_CTAS"}) {
    for (const char* value : {"0", "-7", "4294967297", "many"}) {
      SCOPED_TRACE(concat(name, '=', value));
      const Variable bound(name, value);
      expectExactResultsWithEveryProtocol(300'000);
    }
  }
}

TEST(Agreement, FailsInitNamingEachVariableAndAllTheOddRanks) {
  const Assignments usual = {{"NCCL_ALGO", "Ring"}};
  const Assignments odd = {{"NCCL_ALGO", "Tree"}};
  const Assignments odder = {{"NCCL_ALGO", "Tree"}, {"NCCL_BUFFSIZE", "65536"}};
  Team team(6, Team::Unjoined{});
  const Log log("WARN");
  EXPECT_EQ(joinWith(team, {usual, odd, odd, odder, usual, odd}), ncclInvalidUsage);
  expectLine(log.text(), "same NCCL_ALGO, but ranks 0, 4 have RING and ranks 1-3, 5 have TREE");
  expectLine(log.text(), "same NCCL_BUFFSIZE, but rank 3 has 65536 and ranks 0-2, 4-5 have no value");
}

TEST(Agreement, IsOnMeaningsAndNotOnSpellings) {
  Team team(2, Team::Unjoined{});
  REQUIRE(joinWith(team, {{{"NCCL_PROTO", "LL,Simple"}, {"NCCL_BUFFSIZE", "0x10000"}},
                          {{"NCCL_PROTO", "ll, simple"}, {"NCCL_BUFFSIZE", "65536"}}}));
  team.runEach({{}});
}

TEST(Agreement, IsNotNeededOnChannelsBecauseTheFewestAreUsed) {
  Team team(2, Team::Unjoined{});
  REQUIRE(joinWith(team, {{{"NCCL_MIN_NCHANNELS", "8"}}, {{"NCCL_MAX_NCHANNELS", "1"}}}));
  team.runEach(oneOfEach(2, 1'000'000));
}

}  // namespace
}  // namespace test
