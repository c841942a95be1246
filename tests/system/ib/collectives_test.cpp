// Collectives through the public API with every link on the IB network, on whichever back end is present.
#include "rig.h"
#include "support/process_team.h"
#include "support/team.h"

namespace test {
namespace {

class OverIb : public OnRig {
 protected:
  void SetUp() override {
    OnRig::SetUp();
    set("NCCL_NET", "IB");
    set("NCCL_P2P_DISABLE", "1");
    set("NCCL_SHM_DISABLE", "1");
    set("NCCL_MAX_NCHANNELS", "2");
    set("NCCL_BUFFSIZE", "65536");  // Small slots, so that modest messages go round the FIFO.
  }

  void forceFlushes() {
    set("NCCL_NET_FORCE_FLUSH", "1");
    if (onDouble()) editScene([](Scene& now) { now.holdsGpuWrites = true; });
  }

  static void exercise(const Rank& rank) {
    runEach(rank, oneOfEach(rank.size, 100));
    runEach(rank, oneOfEach(rank.size, 300'000));
    runGrouped(rank, ringShift(rank, 50'021));
  }

  static void expectOnlyIb(const Log& log) {
    const std::string text = log.text();
    expectLine(text, "Using network IB");
    expectLine(text, " via NET/IB/");
    EXPECT_EQ(countLines(text, " via NET/IB/[01]"), countLines(text, " via ")) << text;
  }
};

using Choice = std::tuple<std::string, std::string>;

class EveryChoice : public OverIb, public testing::WithParamInterface<Choice> {};

INSTANTIATE_TEST_SUITE_P(OverIb, EveryChoice,
                         testing::Combine(testing::Values("Ring", "Tree"), testing::Values("LL", "LL128", "Simple")),
                         [](const auto& test) { return std::get<0>(test.param) + "_" + std::get<1>(test.param); });

// On a GPU this is the GPUDirect path, with writes that land only when they are flushed.
TEST_P(EveryChoice, GivesExactResultsOverTwoHcasAndSeveralQueuePairs) {
  const auto& [algorithm, protocol] = GetParam();
  set("NCCL_ALGO", algorithm + ";AllGather:Ring;ReduceScatter:Ring");
  set("NCCL_PROTO", protocol);
  set("TUTTI_TREE_NODES", "4");
  set("NCCL_IB_ADAPTIVE_ROUTING", protocol == "LL" ? "0" : "1");
  set("NCCL_IB_AR_THRESHOLD", "1024");
  set("NCCL_IB_QPS_PER_CONNECTION", "3");
  set("NCCL_IB_SPLIT_DATA_ON_QPS", algorithm == "Ring" ? "0" : "1");
  forceFlushes();
  const Log log;
  Team(algorithm == "Ring" ? 3 : 4).run(exercise);
  expectOnlyIb(log);
  expectLine(log.text(), " via NET/IB/0");
  expectLine(log.text(), " via NET/IB/1");
  EXPECT_EQ(countLines(log.text(), " via NET/IB/[01]/GDRDMA") > 0, onGpu());
}

TEST_F(OverIb, GpuDirectMovesSlotsInAndOutOfGpuMemoryAndFlushes) {
  SKIP_WITHOUT_GPU();
  NEEDS_THE_DOUBLE();
  set("NCCL_PROTO", "Simple");
  set("NCCL_NET_GDR_READ", "1");
  forceFlushes();
  const Log log;
  Team(2).run(exercise);
  const std::string text = log.text();
  EXPECT_GT(scene().bytesFromGpu, 300'000);
  EXPECT_GT(scene().bytesToGpu, 300'000);
  EXPECT_GT(scene().reads, 0);
  // Which means of registration was used depends on the machine, so show it.
  for (const char* news : {"GPUDirect RDMA is on", "via NET/IB/0/GDRDMA"}) {
    const size_t start = text.find(news);
    ASSERT_NE(start, std::string::npos) << text;
    std::cout << text.substr(start, text.find('\n', start) - start) << std::endl;
  }
}

TEST_F(OverIb, GpuDirectCanReceiveWithoutSending) {
  SKIP_WITHOUT_GPU();
  NEEDS_THE_DOUBLE();
  set("NCCL_PROTO", "Simple");
  set("NCCL_NET_GDR_READ", "0");
  set("NCCL_DMABUF_ENABLE", "0");
  Team(2).run(exercise);
  EXPECT_EQ(scene().bytesFromGpu, 0);
  EXPECT_GT(scene().bytesToGpu, 300'000);
}

TEST_F(OverIb, GpuDataIsStagedWhereTheLevelForbidsGpuDirect) {
  SKIP_WITHOUT_GPU();
  NEEDS_THE_DOUBLE();
  set("NCCL_NET_GDR_LEVEL", "LOC");
  Team(2).run(exercise);
  EXPECT_EQ(scene().bytesFromGpu + scene().bytesToGpu, 0);
}

TEST_F(OverIb, GpuDataIsStagedWhereItsMemoryCannotBeRegistered) {
  SKIP_WITHOUT_GPU();
  NEEDS_THE_DOUBLE();
  editScene([](Scene& now) { now.hasDmaBuf = now.hasPeermem = false; });
  const Log log;
  Team(2).run(exercise);
  expectOnlyIb(log);
  expectLine(log.text(), "data is staged in host memory.*nvidia-peermem");
  EXPECT_EQ(countLines(log.text(), "GDRDMA"), 0);
}

TEST_F(OverIb, GpuDataIsStagedOnlyOnLinksWithAnHcaThatRefusesIt) {
  SKIP_WITHOUT_GPU();
  NEEDS_THE_DOUBLE();
  editScene([](Scene& now) { now.hcas[1].takesGpuMemory = false; });
  const Log log;
  Team(3).run(exercise);
  expectLine(log.text(), " via NET/IB/0/GDRDMA");
  expectLine(log.text(), " via NET/IB/1");
  EXPECT_EQ(countLines(log.text(), " via NET/IB/1/GDRDMA"), 0);
}

TEST_F(OverIb, JoinsProcessesOnDifferentHcas) {
  NEEDS_SOFT_ROCE();
  const int side = isChildProcess() ? 1 : 0;
  set("NCCL_P2P_DISABLE", "0");
  set("NCCL_SHM_DISABLE", "0");
  set("NCCL_HOSTID", concat("node", side));
  set("NCCL_IB_HCA", "=" + hcaName(side));
  set("NCCL_IB_QPS_PER_CONNECTION", "2");
  const Log log;
  // Ranks 1 and 2 share a node, so their link is not on the network.
  const ProcessTeam team(3);
  exercise(team.rank());
  if (side == 0) expectOnlyIb(log);
}

TEST_F(OverIb, NamesAProcessThatEndsWithoutAnExitNotice) {
  NEEDS_SOFT_ROCE();
  const ProcessTeam team(2);
  const Rank rank = team.linkedChild();
  if (isChildProcess()) std::_Exit(0);
  EXPECT_EQ(outcomeOf(rank, Call{}), ncclRemoteError);
}

TEST_F(OverIb, NamesAProcessWhoseCountDiffers) {
  NEEDS_SOFT_ROCE();
  const ProcessTeam team(2);
  EXPECT_EQ(outcomeOf(team.linkedChild(), {.count = isChildProcess() ? 998U : 1000U}), ncclInvalidUsage);
}

TEST_F(OverIb, FailsInitWithTheReasonWhenNoPortCanBeUsed) {
  set("NCCL_IB_HCA", "mlx4_0");
  const ncclUniqueId id = makeUniqueId();
  const Log log("WARN");
  Team(2, Team::Unjoined{}).run([&](Rank& rank) {
    EXPECT_NE(ncclCommInitRank(&rank.comm, rank.size, id, rank.index), ncclSuccess);
  });
  expectLine(log.text(), "NCCL_IB_HCA=mlx4_0 matches no RDMA port");
}

TEST_F(OverIb, WarnsWithTheReasonWhenItFallsBackToSockets) {
  set("NCCL_NET", std::nullopt);
  set("NCCL_IB_HCA", "mlx4_0");
  const Log log;
  Team(2).runEach({{}});
  expectLine(log.text(), "NCCL WARN .*NCCL_IB_HCA=mlx4_0 matches no RDMA port");
  expectLine(log.text(), "Using network Socket");
}

// On a GPU the kernels stay until the abort, and on the host the calls return the error too.
TEST_F(OverIb, AFailedCompletionBecomesAnAsynchronousError) {
  set("NCCL_IB_HCA", hcaName(1));  // Soft-RoCE still loops packets back on the HCA that only lost its carrier.
  set("NCCL_IB_TIMEOUT", "14");
  set("NCCL_IB_RETRY_CNT", "3");
  const Log log("WARN");
  Team team(2);
  team.runEach({{}});
  setLinks(false);
  team.run([](Rank& rank) {
    Operation operation(rank, {});
    operation.issue();
    ncclResult_t state = ncclSuccess;
    await([&] { return ncclCommGetAsyncError(rank.comm, &state) == ncclSuccess && state != ncclSuccess; });
    EXPECT_EQ(state, ncclRemoteError);
    EXPECT_EQ(ncclCommAbort(std::exchange(rank.comm, nullptr)), ncclSuccess);
  });
  setLinks(true);
  expectLine(log.text(), "connection between [a-z]+1+:1 .* and rank [01] on .* completed with status [0-9]+");
}

}  // namespace
}  // namespace test
