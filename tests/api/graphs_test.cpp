// Calls captured in CUDA graphs and replayed.
#include <gtest/gtest.h>

#include <thread>

#include "support/cuda_objects.h"
#include "support/environment.h"
#include "support/memory_use.h"
#include "support/process_team.h"
#include "support/team.h"
#include "support/watchdog.h"

namespace test {
namespace {

class Graph {
 public:
  // Captures what `body` puts on `stream`.
  Graph(cudaStream_t stream, const std::function<void()>& body) : stream_(stream) {
    cudaGraph_t graph = nullptr;
    REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    try {
      body();
    } catch (...) {
      cudaStreamEndCapture(stream, &graph);  // later tests use the same stream
      graph_.reset(graph);
      throw;
    }
    REQUIRE(cudaStreamEndCapture(stream, &graph));
    graph_.reset(graph);

    cudaGraphExec_t executable = nullptr;
    REQUIRE(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    executable_.reset(executable);
    REQUIRE(cudaGraphUpload(executable, stream));
    StreamMark(currentDevice(), stream).await();
  }

  void launch() const { REQUIRE(cudaGraphLaunch(executable_.get(), stream_)); }
  void keepOnlyTheExecutable() { graph_.reset(); }

  int kernels() const { return static_cast<int>(kernelNodesOf(graph_.get()).size()); }

 private:
  cudaStream_t stream_;
  CudaOwner<cudaGraph_t, cudaGraphDestroy> graph_;
  CudaOwner<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
};

using CallsOf = std::function<Calls(const Rank&)>;
using Issue = std::function<void(const Rank&, Batch&)>;

void oneByOne(const Rank&, Batch& batch) { batch.issue(); }
void inAGroup(const Rank&, Batch& batch) {
  REQUIRE(group([&] { batch.issue(); }));
}

// A graph for each rank of a team. All are made before any runs and destroyed after all have, since both may wait for
// the whole GPU.
class Recording {
 public:
  Recording(Team& team, const CallsOf& callsOf, const Issue& issue) : batches_(team.size()), graphs_(team.size()) {
    team.run([&](Rank& rank) {
      Batch& batch = batches_[rank.index];
      batch.add(rank, callsOf(rank));
      graphs_[rank.index].emplace(rank.stream(), [&] { issue(rank, batch); });
      batch[0].checkUntouched();
    });
  }

  Graph& graph(const Rank& rank) { return *graphs_[rank.index]; }
  Batch& batch(const Rank& rank) { return batches_[rank.index]; }

  // Each replay has new data in the captured buffers.
  void replay(const Rank& rank, int times = 1) {
    for (int i = 0; i < times; ++i) {
      batch(rank).restage(i);
      graph(rank).launch();
      batch(rank).check();
    }
  }

 private:
  std::deque<Batch> batches_;
  std::vector<std::optional<Graph>> graphs_;
};

Calls smallAndLarge(const Rank& rank) {
  Calls calls = oneOfEach(rank.size, 200);
  for (const Call& call : oneOfEach(rank.size, 600'000)) calls.push_back(call);
  return calls;
}

Calls oneAllReduce(const Rank&) { return {Call{}}; }

class Graphs : public testing::Test {
  void SetUp() override { SKIP_WITHOUT_GPU(); }
};

// Nothing runs on these teams before the capture, so it is also the first use of every link.
TEST_F(Graphs, ReplayEveryCollective) {
  for (const int ranks : {1, 2, 4}) {
    Team team(ranks);
    Recording recording(team, smallAndLarge, oneByOne);
    team.run([&](Rank& rank) { recording.replay(rank, 3); });
  }
}

TEST_F(Graphs, ReplayAfterSuspendAndResume) {
  const Variable staged("NCCL_P2P_DIRECT_DISABLE", "1");
  Team team(3);
  Recording recording(team, smallAndLarge, oneByOne);
  team.run([&](Rank& rank) { recording.replay(rank); });
  team.run([](Rank& rank) { REQUIRE(ncclCommSuspend(rank.comm, NCCL_SUSPEND_MEM)); });
  team.run([](Rank& rank) { REQUIRE(ncclCommResume(rank.comm)); });
  team.run([&](Rank& rank) { recording.replay(rank, 2); });
}

TEST_F(Graphs, ReplayBetweenProcesses) {
  const ProcessTeam team(2);
  Batch batch(team.rank(), smallAndLarge(team.rank()));
  const Graph graph(team.rank().stream(), [&] { batch.issue(); });
  for (int replay = 0; replay < 2; ++replay) {
    batch.restage(replay);
    graph.launch();
    batch.check();
  }
}

// The test's buffers are from cudaMalloc, which peers in other PID namespaces cannot map.
TEST_F(Graphs, BetweenProcessesRegisterTheirBuffersUntilTheyAreDestroyed) {
  if (std::getenv("TUTTI_TEST_MEMCHECK")) GTEST_SKIP() << "memcheck denies a kernel what is mapped after its launch";
  if (childrenAreInNamespaces()) GTEST_SKIP() << "needs one PID namespace";
  const Variable algorithm("NCCL_ALGO", "TwoShot");
  const Variable protocol("NCCL_PROTO", "Simple");
  const Log log("INFO", "REG");
  const auto awaitLine = [&](const std::string& pattern) {
    const auto deadline = std::chrono::steady_clock::now() + patience() / 2;
    while (countLines(log.text(), pattern) == 0 && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    expectLine(log.text(), pattern);
  };
  const ProcessTeam team(2);
  Batch batch(team.rank(), {{.count = 300'001}, {.kind = Kind::AllGather, .count = 50'003, .inPlace = true}});
  {
    const Graph graph(team.rank().stream(), [&] { batch.issue(); });
    awaitLine("Every rank can address");
    for (int replay = 0; replay < 3; ++replay) {
      batch.restage(replay);
      graph.launch();
      batch.check();
    }
    batch.restage(3);
    batch.issue();
    batch.check();
    EXPECT_EQ(countLines(log.text(), "offers its peers"), 0)
        << "a direct call cannot tell that the memory is still the same";
  }
  awaitLine("has unmapped a buffer");
  runEach(team.rank(), {Call{}});
}

TEST_F(Graphs, KeepTheirWorkListsWhileOthersComeAndGo) {
  const auto many = [](size_t count) { return [count](const Rank&) { return Calls(100, {.count = count}); }; };
  Team team(2);
  Recording kept(team, many(5), inAGroup);
  { const Recording dropped(team, many(6), inAGroup); }
  team.run([&](Rank& rank) {
    Batch direct(rank, many(7)(rank));
    for (int round = 0; round < 150; ++round) inAGroup(rank, direct);
    direct.check();
    kept.replay(rank);
  });
}

TEST_F(Graphs, ReplayWithoutMixingSupportAndTakeTurnsWithDirectCalls) {
  const Variable mixing("NCCL_GRAPH_MIXING_SUPPORT", "0");
  Team team(3);
  Recording recording(team, smallAndLarge, oneByOne);
  team.run([&](Rank& rank) {
    recording.replay(rank, 2);
    runEach(rank, {Call{}});
    recording.replay(rank);
  });
}

TEST_F(Graphs, ReplayEveryAlgorithmAndProtocol) {
  const Variable algorithms("NCCL_ALGO", "Ring;AllReduce:Tree;Reduce:Tree");
  const Variable nodes("TUTTI_TREE_NODES", "4");
  for (const char* name : {"LL", "LL128", "Simple"}) {
    const Variable protocol("NCCL_PROTO", name);
    Team team(4);
    Recording recording(team, smallAndLarge, oneByOne);
    team.run([&](Rank& rank) { recording.replay(rank, 3); });
  }
}

TEST_F(Graphs, ReplayAGroupOfCollectivesAndManyMessages) {
  const auto calls = [](const Rank& rank) {
    Calls all = smallAndLarge(rank);
    for (size_t count = 0; count < 40'000; count += 1001) {
      for (const Call& call : ringShift(rank, count)) all.push_back(call);
    }
    return all;
  };
  Team team(3);
  Recording recording(team, calls, inAGroup);
  team.run([&](Rank& rank) { recording.replay(rank, 3); });
}

TEST_F(Graphs, ReplayAGroupThatSpansTwoStreams) {
  const auto forkAndJoin = [](const Rank& rank, Batch& batch) {
    const Event event = makeEvent();
    const auto order = [&](int first, int then) {
      REQUIRE(cudaEventRecord(event.get(), rank.stream(first)));
      REQUIRE(cudaStreamWaitEvent(rank.stream(then), event.get(), 0));
    };
    order(0, 1);
    REQUIRE(group([&] {
      REQUIRE(batch[0].issue(rank.stream(0)));
      REQUIRE(batch[1].issue(rank.stream(1)));
    }));
    order(1, 0);
  };
  const auto calls = [](const Rank&) { return Calls{{.kind = Kind::AllReduce}, {.kind = Kind::AllGather}}; };
  Team team(2);
  Recording recording(team, calls, forkAndJoin);
  team.run([&](Rank& rank) { recording.replay(rank, 2); });
}

TEST_F(Graphs, AlternateWithDirectCallsAndWithEachOther) {
  Team team(3);
  team.runEach({Call{}});
  Recording first(team, smallAndLarge, oneByOne);
  Recording second(team, smallAndLarge, inAGroup);
  team.run([&](Rank& rank) {
    for (int i = 0; i < 2; ++i) {
      second.replay(rank);
      runEach(rank, oneOfEach(rank.size, 5000));
      first.replay(rank);
      runGrouped(rank, ringShift(rank, 5000));
    }
  });
}

TEST_F(Graphs, RunBackToBackWithDirectCallsOnTheirStream) {
  Team team(2);
  Recording recording(team, oneAllReduce, oneByOne);
  team.run([&](Rank& rank) {
    Batch direct(rank, {{.seed = 1}});
    for (int i = 0; i < 50; ++i) {
      recording.graph(rank).launch();
      direct.issue();
    }
    recording.batch(rank).check();
    direct.check();
  });
}

TEST_F(Graphs, KeepTheirPlanWhileTheExecutableLives) {
  Team team(2);
  {
    Recording recording(team, smallAndLarge, inAGroup);
    for (const Rank& rank : team) recording.graph(rank).keepOnlyTheExecutable();
    team.runGrouped(oneOfEach(team.size(), 7000));
    team.run([&](Rank& rank) { recording.replay(rank, 2); });
  }
  team.runGrouped(oneOfEach(team.size(), 9000));
}

TEST_F(Graphs, ThatAreNeverLaunchedLeaveTheCommunicatorInStep) {
  Team team(2);
  const Recording unused(team, smallAndLarge, oneByOne);
  team.runEach(oneOfEach(team.size(), 200));
}

TEST_F(Graphs, KeepAHostScalarAndReadADeviceScalarAtReplay) {
  Team team(2);
  std::deque<Buffer> scalars;
  for (const Rank& rank : team) scalars.emplace_back(*rank.workspace, Bytes(sizeof(float), kPoison));
  const auto calls = [](const Rank&) { return Calls{{.op = kPreMulSum}, {.op = kPreMulSum, .seed = 1}}; };
  Recording recording(team, calls, [&](const Rank& rank, Batch& batch) {
    auto scalar = static_cast<float>(preMulScalar(ncclFloat32, rank.index));
    std::array<ncclRedOp_t, 2> ops{};
    REQUIRE(ncclRedOpCreatePreMulSum(&ops[0], &scalar, ncclFloat32, ncclScalarHostImmediate, rank.comm));
    REQUIRE(ncclRedOpCreatePreMulSum(&ops[1], scalars[rank.index].data(), ncclFloat32, ncclScalarDevice, rank.comm));
    for (size_t i = 0; i < ops.size(); ++i) {
      REQUIRE(batch[i].issue(rank.stream(), ops[i]));
      REQUIRE(ncclRedOpDestroy(ops[i], rank.comm));
    }
  });
  team.run([&](Rank& rank) {
    scalars[rank.index].write(encodeAll(ncclFloat32, {preMulScalar(ncclFloat32, rank.index)}));
    recording.replay(rank, 2);
  });
}

TEST_F(Graphs, ShowThatAGroupIsOneKernelHoweverLong) {
  const CallsOf collectives = [](const Rank&) {
    Calls calls;
    for (size_t count = 1; count <= 200; ++count) calls.push_back({.count = count % 50 == 0 ? 1000 * count : count});
    return calls;
  };
  const CallsOf messages = [](const Rank& rank) {
    Calls calls;
    for (size_t count = 1; count <= 40; ++count) {
      for (const Call& call : ringShift(rank, count)) calls.push_back(call);
    }
    return calls;
  };
  Team team(3);
  for (const CallsOf& calls : {collectives, messages}) {
    Recording recording(team, calls, inAGroup);
    for (const Rank& rank : team) EXPECT_EQ(recording.graph(rank).kernels(), 1);
    team.run([&](Rank& rank) { recording.replay(rank); });
  }
}

TEST_F(Graphs, CountTheirEmptyCollectivesAsDirectCallsDo) {
  Team team(2);
  const Calls calls = {{.count = 0}, {.count = 50}, {.kind = Kind::Broadcast, .count = 0}};
  team.runEach({Call{}});
  Batch batch(team[0], calls);
  const Graph graph(team[0].stream(), [&] { batch.issue(); });
  team.run([&](Rank& rank) {
    for (int round = 0; round < 3; ++round) {
      if (rank.index == 1) runEach(rank, calls);
      if (rank.index == 0) graph.launch();
      if (rank.index == 0) batch.check();
      runEach(rank, {Call{}});
    }
  });
}

TEST_F(Graphs, OfARankWithoutPeersInTheProcessDoNotHoldBackTheMemoryOfOtherCommunicators) {
  Team captured(1);
  const Recording recording(captured, smallAndLarge, oneByOne);
  const Variable buffer("NCCL_BUFFSIZE", "4194304");
  uint64_t ofOneRank = 0;
  const int64_t returned = typicalDifference([&] {
    auto team = std::make_unique<Team>(2);
    team->runEach({Call{}});
    REQUIRE(ncclCommMemStats((*team)[0].comm, ncclStatGpuMemTotal, &ofOneRank));
    const int64_t before = bytesInUse();
    team.reset();
    return before - bytesInUse();
  });
  EXPECT_GT(ofOneRank, 16U << 20);
  EXPECT_GT(returned, 0.9 * 2 * ofOneRank);
}

}  // namespace
}  // namespace test
