// Communicators whose nodes are on one machine and meet over Socket on loopback, on either back end.
#include <thread>

#include "support/process_team.h"
#include "support/team.h"
#include "support/watchdog.h"
#include "system/network/suite.h"
#if TUTTI_WITH_CUDA
#include "support/cuda_objects.h"
#endif

namespace test {
namespace {

// A team with a rank for each letter of `nodes`, on the node of that name.
class Cluster : public Team {
 public:
  explicit Cluster(const std::string& nodes) : Team(static_cast<int>(nodes.size()), Unjoined{}) {
    const ncclUniqueId id = makeUniqueId();
    REQUIRE(group([&] {
      for (Rank& rank : *this) {
        const Variable node("NCCL_HOSTID", std::string(1, nodes[rank.index]));
        rank.workspace->makeCurrent();
        REQUIRE(ncclCommInitRank(&rank.comm, rank.size, id, rank.index));
      }
    }));
  }

  void runSuite(size_t largeBytes) {
    run([&](Rank& rank) { test::runSuite(rank, largeBytes); });
  }
};

// Puts each rank of a ProcessTeam on a node of its own.
Variable ownNode() { return {"NCCL_HOSTID", concat(getpid())}; }

// Expects links of both kinds, with the network between nodes and `inside` within them.
void expectLinks(const Log& log, const std::string& nodes, const std::string& inside) {
  const std::string text = log.text();
  int between = 0;
  int within = 0;
  for (size_t from = 0; from < nodes.size(); ++from) {
    for (size_t to = 0; to < nodes.size(); ++to) {
      const std::string link = concat("Channel [0-9]+(/[01])? : ", from, "\\[[0-9]+\\] -> ", to, "\\[[0-9]+\\] ");
      if (nodes[from] == nodes[to]) {
        within += countLines(text, concat(link, "via ", inside));
      } else {
        between += countLines(text, link + "\\[(send|receive)\\] via NET/Socket/0");
      }
    }
  }
  EXPECT_GT(between, 0);
  EXPECT_GT(within, 0);
  EXPECT_EQ(between + within, countLines(text, " via ")) << text;
}

using Collectives = MethodTest;
INSTANTIATE_TEST_SUITE_P(Socket, Collectives, everyMethod(), nameOfMethod);

TEST_P(Collectives, AreExactOnTwoNodesWithP2pInside) {
  const Log log("INFO", "INIT,NET,P2P,SHM");
  Cluster("aabb").runSuite(1'500'000);
  expectLinks(log, "aabb", "P2P");
}

// The ranks of a node are not neighbours, and small slots make every FIFO go round many times.
TEST_P(Collectives, AreExactOnUnevenNodesWithShmInside) {
  const Variable noP2p("NCCL_P2P_DISABLE", "1");
  const Variable buffer("NCCL_BUFFSIZE", "32768");
  const Variable channels("NCCL_MAX_NCHANNELS", "2");
  const Log log("INFO", "INIT,NET,P2P,SHM");
  Cluster("abaca").runSuite(400'000);
  expectLinks(log, "abaca", "SHM");
}

TEST(Socket, CarriesEverythingWithinANodeWhenP2pAndShmAreDisabled) {
  const Variable noP2p("NCCL_P2P_DISABLE", "1");
  const Variable noShm("NCCL_SHM_DISABLE", "1");
  const Log log;
  Team(3).runFromOneThread(oneOfEach(3, 2'000'000));
  expectLine(log.text(), R"(NCCL INFO NET/Socket : Using \[0\]lo:127.0.0.1<0>$)");
  expectLine(log.text(), "NCCL INFO Using network Socket$");
  expectLine(log.text(), R"(Channel 00/0 : 1\[[0-9]+\] -> 2\[[0-9]+\] \[send\] via NET/Socket/0$)");
  EXPECT_EQ(countLines(log.text(), " via NET/Socket/0"), countLines(log.text(), " via "));
}

TEST(Socket, SpreadsALinkOverSeveralSocketsAndThreads) {
  const Variable threads("NCCL_SOCKET_NTHREADS", "2");
  const Variable sockets("NCCL_NSOCKS_PERTHREAD", "2");
  const Variable channels("NCCL_MAX_NCHANNELS", "2");
  const Log log;
  Cluster("abc").runSuite(3'000'000);
  expectLine(log.text(), "NET/Socket: Using 2 threads and 2 sockets per thread");
}

TEST(Socket, WorksOverIpv6) {
  if (countLines(readFile("/proc/net/if_inet6"), "^0{31}1 ") == 0) GTEST_SKIP() << "needs the address ::1";
  const Variable family("NCCL_SOCKET_FAMILY", "AF_INET6");
  const Log log;
  Cluster("ab").runSuite(300'000);
  expectLine(log.text(), R"(NET/Socket : Using \[0\]lo:::1<0>)");
}

TEST(NcclNet, TakesSocketInAnyCase) {
  const Variable network("NCCL_NET", "sOcKeT");
  const Log log;
  Cluster("ab").runEach({Call{}});
  expectLine(log.text(), "Using network Socket");
}

TEST(NcclNet, FailsInitOnAnUnknownNameAndListsTheKnownOnes) {
  const Variable network("NCCL_NET", "Pigeon");
  ncclComm_t comm = nullptr;
  expectError(ncclInvalidUsage, "Pigeon.*Socket", [&] { return ncclCommInitAll(&comm, 1, nullptr); });
}

// Sizes run from nothing to many FIFOs' worth, and ranks take their peers in opposite orders when sending and
// receiving.
Calls lopsidedExchange(const Rank& rank) {
  Calls calls;
  const auto add = [&](Kind kind, uint64_t from, uint64_t to) {
    for (uint64_t number = 0; number < hash({from, to}) % 7; ++number) {
      const uint64_t choice = hash({from, to, number});
      calls.push_back({.kind = kind,
                       .count = (choice >> 8) % (size_t{400'000} >> choice % 6 * 3),
                       .type = ncclUint8,
                       .root = static_cast<int>(kind == Kind::Send ? to : from),
                       .seed = number});
    }
  };
  for (int peer = 0; peer < rank.size; ++peer) {
    add(Kind::Send, rank.index, peer);
    add(Kind::Recv, rank.size - 1 - peer, rank.index);
  }
  return calls;
}

class SendRecv : public testing::TestWithParam<int> {
  Variable shared_{"NCCL_NET_SHARED_BUFFERS", concat(GetParam())};
  Variable buffer_{"NCCL_BUFFSIZE", "65536"};
};

INSTANTIATE_TEST_SUITE_P(SharedBuffers, SendRecv, testing::Values(0, 1), testing::PrintToStringParamName());

TEST_P(SendRecv, CarriesUnequalMessagesToMorePeersThanThereAreChannels) {
  const Variable channels("NCCL_MAX_NCHANNELS", "2");
  const Log log;
  Cluster("abcdefgg").run([](Rank& rank) {
    runGrouped(rank, lopsidedExchange(rank));
    runEach(rank, {{.kind = Kind::AlltoAll, .count = 40'001}});
    runGrouped(rank, lopsidedExchange(rank));
  });
  const int links = countLines(log.text(), "via NET/Socket/0");
  EXPECT_GT(links, 0);
  // The host pools the links of AlltoAll, but not those of Send and Recv, which it runs all at once.
  const int pooled = countLines(log.text(), "via NET/Socket/0/Shared$");
  EXPECT_EQ(pooled > 0, GetParam() == 1);
  EXPECT_EQ(pooled == links, GetParam() == 1 && onGpu());
}

// What arrives early from one peer must not take the room that the awaited message of another needs.
TEST_P(SendRecv, ReceivesFromALatePeerBeforeThoseThatSentEarly) {
  const Variable channels("NCCL_MAX_NCHANNELS", "1");
  Cluster("abcd").run([](Rank& rank) {
    runEach(rank, {{.kind = Kind::AlltoAll, .count = 1}});
    if (rank.index == 1) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (rank.index != 0) return runEach(rank, {{.kind = Kind::Send, .count = 100'003, .root = 0}});
    for (const int peer : {1, 2, 3}) runEach(rank, {{.kind = Kind::Recv, .count = 100'003, .root = peer}});
  });
}

// Links are made on first use, which takes both ranks.
TEST_P(SendRecv, ReceivesFromASenderThatHasAlreadyExited) {
  const Variable node = ownNode();
  ProcessTeam team(2);
  const Rank& rank = team.rank();
  Calls calls = {{.kind = rank.index == 0 ? Kind::Recv : Kind::Send, .root = rank.next()},
                 {.kind = Kind::Broadcast, .root = 1}};
  runEach(rank, calls);
  if (rank.index == 0) {
    EXPECT_TRUE(team.awaitChildren(patience() / 2)) << "the sender waits for its peer";
  }
  for (Call& call : calls) call.seed = 1;
  runEach(rank, calls);
}

TEST(DepartedPeer, IsARemoteErrorWhenItsProcessExitsWithoutAnExitNotice) {
  const Variable node = ownNode();
  const ProcessTeam team(2);
  const Rank rank = team.linkedChild();
  if (isChildProcess()) std::_Exit(0);
  EXPECT_EQ(outcomeOf(rank, Call{}), ncclRemoteError);
}

TEST(DepartedPeer, IsARemoteErrorForASenderWithMoreThanTheSocketsHold) {
  Cluster cluster("ab");
  const Call large{.kind = Kind::Send, .count = 8'000'000, .root = 1};
  cluster.run([&](Rank& rank) { runGrouped(rank, ringShift(rank, large.count / 8)); });
  REQUIRE(ncclCommDestroy(std::exchange(cluster[1].comm, nullptr)));
  cluster[0].workspace->makeCurrent();
  EXPECT_EQ(outcomeOf(cluster[0], large), ncclRemoteError);
  cluster[0].comm = nullptr;
}

// A replay makes no call into the library, so nothing but the graph can wake the proxy.
TEST(Graph, IsReplayedAfterFiveIdleSeconds) {
  SKIP_WITHOUT_GPU();
#if TUTTI_WITH_CUDA
  Cluster cluster("aab");
  std::deque<Batch> batches(cluster.size());
  std::vector<CudaOwner<cudaGraphExec_t, cudaGraphExecDestroy>> executables(cluster.size());
  cluster.run([&](Rank& rank) {
    batches[rank.index].add(rank, {{.count = 100}, {.count = 1'000'003}, {.kind = Kind::AlltoAll, .count = 50'021}});
    cudaGraph_t graph = nullptr;
    REQUIRE(cudaStreamBeginCapture(rank.stream(), cudaStreamCaptureModeThreadLocal));
    batches[rank.index].issue();
    REQUIRE(cudaStreamEndCapture(rank.stream(), &graph));
    const CudaOwner<cudaGraph_t, cudaGraphDestroy> owner(graph);
    cudaGraphExec_t executable = nullptr;
    REQUIRE(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    executables[rank.index].reset(executable);
    REQUIRE(cudaGraphUpload(executable, rank.stream()));
    rank.workspace->wait(rank.stream());
  });
  uint64_t seed = 0;
  for (const int idleSeconds : {0, 5, 0}) {
    std::this_thread::sleep_for(std::chrono::seconds(idleSeconds));
    ++seed;
    cluster.run([&](Rank& rank) {
      batches[rank.index].restage(seed);
      REQUIRE(cudaGraphLaunch(executables[rank.index].get(), rank.stream()));
      batches[rank.index].check();
    });
  }
#endif
}

}  // namespace
}  // namespace test
