// P2P and SHM links, within a process and between processes.
#include <gtest/gtest.h>

#include "support/check.h"
#include "support/environment.h"
#include "support/process_team.h"
#include "support/team.h"
#include "support/watchdog.h"

namespace test {
namespace {

constexpr const char* kShm = "SHM/direct/direct";
constexpr const char* kAnyRank = "[0-9]+";

// Gives each protocol a share of the calls.
constexpr const char* kMixedProtocols = "Simple;AllGather:LL;Reduce:LL;ReduceScatter:LL128;Broadcast:LL128";

void expectOnlyLinksVia(const Log& log, const char* transport) {
  const std::string text = log.text();
  expectLine(text, linkPattern(kAnyRank, kAnyRank, transport));
  EXPECT_EQ(countLines(text, linkPattern(kAnyRank, kAnyRank, transport)), countLines(text, " via ")) << text;
}

void exercise(const Rank& rank, size_t largeBytes) {
  runEach(rank, oneOfEach(rank.size, 100));
  runEach(rank, oneOfEach(rank.size, largeBytes));
  runGrouped(rank, ringShift(rank, 50'021));
}

void expectThreadsLinkedVia(const char* transport) {
  const Variable protocols("NCCL_PROTO", kMixedProtocols);
  const Log log;
  Team(4).run([](Rank& rank) { exercise(rank, 3'000'000); });
  expectOnlyLinksVia(log, transport);
}

// Processes that share a GPU take turns on it, a few milliseconds each, so there they are fewer and move less.
void expectProcessesLinkedVia(const char* transport) {
  const Variable protocols("NCCL_PROTO", kMixedProtocols);
  const Variable algorithms("NCCL_ALGO", "Ring;Reduce:Tree");
  const Log log;
  const ProcessTeam team(onGpu() ? 2 : 4);
  exercise(team.rank(), onGpu() ? 500'000 : 6'000'000);
  expectOnlyLinksVia(log, transport);
}

TEST(Threads, AreLinkedByDirectPointers) { expectThreadsLinkedVia("P2P/direct pointer"); }

TEST(Threads, AreLinkedByDirectPointersWhenShmIsDisabled) {
  const Variable noShm("NCCL_SHM_DISABLE", "1");
  expectThreadsLinkedVia("P2P/direct pointer");
}

TEST(Threads, AreLinkedBySharedMemoryWhenP2pIsDisabled) {
  const Variable noP2p("NCCL_P2P_DISABLE", "1");
  expectThreadsLinkedVia(kShm);
}

TEST(Threads, AreLinkedBySocketsWhenP2pAndShmAreDisabled) {
  const Variable noP2p("NCCL_P2P_DISABLE", "1");
  const Variable noShm("NCCL_SHM_DISABLE", "1");
  const Variable noRdma("NCCL_IB_DISABLE", "1");
  expectThreadsLinkedVia("NET/Socket/0");
}

TEST(Processes, AreLinkedByIpcOnGpusAndSharedMemoryOnTheHost) { expectProcessesLinkedVia(onGpu() ? "P2P/IPC" : kShm); }

TEST(Processes, AreLinkedBySharedMemoryWhenP2pIsDisabled) {
  const Variable noP2p("NCCL_P2P_DISABLE", "1");
  expectProcessesLinkedVia(kShm);
}

// LeakSanitizer reads /proc/PID of the process that it runs in, which in a new PID namespace is another's.
class ProcessesInNamespaces : public testing::Test {
  void SetUp() override {
    if (!isChildProcess() && !canMakeNamespaces()) GTEST_SKIP() << "needs PID and user namespaces";
    if (std::getenv("TUTTI_TEST_MEMCHECK")) GTEST_SKIP() << "ranks in PID namespaces hang under memcheck";
  }

  Variable namespaces_{"TUTTI_TEST_NAMESPACES", "1"};
  Variable noLeakCheck_{"ASAN_OPTIONS", "detect_leaks=0"};
};

TEST_F(ProcessesInNamespaces, AreLinkedAsOthersAre) { expectProcessesLinkedVia(onGpu() ? "P2P/IPC" : kShm); }

TEST_F(ProcessesInNamespaces, AreLinkedBySharedMemoryWhenP2pIsDisabled) {
  const Variable noP2p("NCCL_P2P_DISABLE", "1");
  expectProcessesLinkedVia(kShm);
}

TEST(Processes, RunEveryAlgorithmUnderEveryProtocol) {
  const ProcessTeam team(onGpu() ? 2 : 3);
  for (const char* algorithm :
       {"Ring", "Tree", "OneShot", "TwoShot", "RecursiveDoubling", "HalvingDoubling", "Bruck", "PAT"}) {
    for (const char* protocol : {"LL", "LL128", "Simple"}) {
      const Log quiet("WARN");  // A collective that lacks the algorithm says so, and takes another.
      const Variable algorithms("NCCL_ALGO", algorithm);
      const Variable protocols("NCCL_PROTO", protocol);
      Rank child = team.rank();
      REQUIRE(ncclCommSplit(team.rank().comm, 0, 0, &child.comm, nullptr));
      runGrouped(child, oneOfEach(child.size, 100'000));
      REQUIRE(ncclCommDestroy(child.comm));
    }
  }
}

TEST(Processes, CanSplitTheirCommunicator) {
  const ProcessTeam team(3);
  const Rank& parent = team.rank();
  Rank child{.index = 2 - parent.index, .size = 3, .workspace = parent.workspace};
  REQUIRE(ncclCommSplit(parent.comm, 0, -parent.index, &child.comm, nullptr));
  runEach(child, {{.kind = Kind::AllGather}, {.count = 100'003}});
  EXPECT_EQ(ncclCommDestroy(child.comm), ncclSuccess);
}

// The receiver still has slots to read and credit to return when the memory of the link's other end has gone.
TEST(Processes, ReceiveABroadcastWhoseRootHasAlreadyExited) {
  ProcessTeam team(2);
  runEach(team.rank(), {{.kind = Kind::Broadcast, .count = 100, .root = 1}});
  if (team.rank().index == 0) {
    EXPECT_TRUE(team.awaitChildren(patience() / 2)) << "the root waits for its peer";
  }
  runEach(team.rank(), {{.kind = Kind::Broadcast, .count = 100, .root = 1, .seed = 1}});
}

TEST(Processes, FailInitWhenTheirAlgorithmsDiffer) {
  const Variable algorithm("NCCL_ALGO", isChildProcess() ? "Tree" : "Ring");
  const ProcessTeam team(2, ncclInvalidUsage);
  expectLine(ncclGetLastError(nullptr), "NCCL_ALGO");
}

TEST(Links, AreMadeOnFirstUseAndOnlyToThePeersUsed) {
  const Log log;
  Team team(4);
  EXPECT_EQ(countLines(log.text(), " via "), 0);

  const auto sendFromZeroToTwo = [](Rank& rank) {
    if (rank.index == 0) runEach(rank, {{.kind = Kind::Send, .root = 2}});
    if (rank.index == 2) runEach(rank, {{.kind = Kind::Recv, .root = 0}});
  };
  team.run(sendFromZeroToTwo);
  const int links = countLines(log.text(), " via ");
  EXPECT_GT(links, 0);
  EXPECT_EQ(countLines(log.text(), linkPattern("0", "2")) + countLines(log.text(), linkPattern("2", "0")), links)
      << log.text();

  team.run(sendFromZeroToTwo);
  EXPECT_EQ(countLines(log.text(), " via "), links);
}

}  // namespace
}  // namespace test
