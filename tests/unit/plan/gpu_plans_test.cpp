// Plans for jobs on GPUs, drawn up from topology files. Nothing here depends on a fitted constant.
#include <gtest/gtest.h>

#include <random>

#include "plan/group_plan.h"
#include "sim/modelled_job.h"

namespace tutti {
namespace {

struct GpuJob {
  GpuJob(const char* file, int nodes, int ranks, ChannelBounds bounds = {}, Settings given = {})
      : settings(std::move(given)),
        job(modelJob({.node = {std::string(SAMPLES) + file}, .nodes = nodes, .ranks = ranks}, bounds, settings)),
        planner(job.topology, settings, {}) {}

  Settings settings;
  ModelledJob job;
  Planner planner;
};

constexpr auto kShapes =
    std::to_array<std::pair<int, int>>({{1, 2}, {1, 4}, {2, 2}, {2, 8}, {16, 64}});  // Nodes, ranks.

TEST(GpuPlans, AWinnerThatHasLostDoesNotComeBack) {
  for (const auto& [nodes, ranks] : kShapes) {
    const GpuJob gpus("nccl-dump.xml", nodes, ranks);
    for (size_t index = 0; index < kCollectives.size(); ++index) {
      std::vector<std::pair<const AlgorithmEntry*, Protocol>> winners;
      for (size_t bytes = 1; bytes < size_t{1} << 34; bytes += 1 + bytes / 7) {
        const Plan plan = gpus.planner.plan({static_cast<Collective>(index), bytes});
        const std::pair winner(plan.algorithm, plan.protocol);
        if (!winners.empty() && winners.back() == winner) continue;
        ASSERT_EQ(std::ranges::count(winners, winner), 0)
            << kCollectives[index].name << " of " << bytes << " bytes on " << nodes << " nodes, " << ranks << " ranks";
        winners.push_back(winner);
      }
    }
  }
}

TEST(GpuPlans, WithinANodeNothingThatCanRunIsModelledAsFasterThanTheChoice) {
  for (const int ranks : {2, 4}) {
    const GpuJob gpus("nccl-dump.xml", 1, ranks);
    for (size_t index = 0; index < kCollectives.size(); ++index) {
      for (size_t bytes = 1; bytes < size_t{1} << 34; bytes *= 5) {
        const PlanRequest call{static_cast<Collective>(index), bytes};
        for (const Planner::Candidate& each : gpus.planner.candidates(call)) {
          EXPECT_TRUE(!each.mayBeMeasured() || each.plan.micros() >= gpus.planner.plan(call).micros())
              << each.plan.algorithm->row.name << ' ' << kCollectives[index].name << " of " << bytes << " bytes";
        }
      }
    }
  }
}

TEST(GpuPlans, WindowsArePricedAsZeroCopy) {
  const GpuJob gpus("nccl-dump.xml", 1, 2, {.most = 2});
  const Plan plan =
      gpus.planner.plan({.collective = Collective::allReduce, .blockBytes = 1 << 26, .isInWindows = true});
  EXPECT_EQ(plan.algorithm->label(), "TwoShot");
  EXPECT_EQ(plan.protocol, Protocol::simple);
  EXPECT_LT(plan.micros(), gpus.planner.plan({Collective::allReduce, 1 << 26}).micros());
}

TEST(GpuPlans, APeersChannelsFollowItsPathAndNotTheSizeOfTheJob) {
  const ChannelBounds bounds{.least = 16, .most = 16};
  const GpuJob small("nccl-dump.xml", 2, 8, bounds);
  const GpuJob large("nccl-dump.xml", 16, 64, bounds);
  for (const int peer : {1, 2, 4}) {
    const PeerPath path = small.planner.routing().pathBetween(0, peer);
    EXPECT_EQ(path, large.planner.routing().pathBetween(0, peer));
    EXPECT_EQ(path, large.planner.routing().pathBetween(peer, 0));
    EXPECT_EQ(path.crossesNetwork, peer == 4);
    EXPECT_GE(path.channels, peer == 1 ? 8 : 2);
  }
}

TEST(GpuPlans, OverTcpAShortCallIsOneMessageAndALongOneHasAllChannels) {
  setenv("NCCL_IB_DISABLE", "1", 1);
  const GpuJob overTcp("nccl-dump.xml", 2, 2, {}, Settings::fromEnvironment());
  unsetenv("NCCL_IB_DISABLE");
  const GpuJob overRdma("nccl-dump.xml", 2, 2);
  const PlanRequest shortCall{Collective::allGather, 32 << 10};
  EXPECT_EQ(overTcp.planner.plan(shortCall).estimate.channels, 1);
  EXPECT_GT(overRdma.planner.plan(shortCall).estimate.channels, 1);
  EXPECT_EQ(overTcp.planner.plan({Collective::allGather, 32 << 20}).estimate.channels,
            overTcp.planner.routing().channels());
}

TEST(GpuPlans, AGroupKeepsToItsChannelsAndIsNeverModelledAsSlowerThanItsCallsAlone) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc51-cpp)
  for (const auto& [nodes, ranks] : kShapes) {
    const int channels = 1 + static_cast<int>(random() % 24);
    const GpuJob gpus("nccl-dump.xml", nodes, ranks, {.least = channels, .most = channels});
    for (int trial = 0; trial < 20; ++trial) {
      std::vector<GroupCall> calls(1 + random() % 30);
      double alone = 0;
      for (GroupCall& call : calls) {
        call.request = {static_cast<Collective>(random() % (trial % 2 == 0 ? 5 : 8)),
                        1 + random() % (16U << random() % 24)};
        call.alone = gpus.planner.plan(call.request);
        alone += call.alone.micros();
      }
      const GroupPlan group = planGroup(gpus.planner, calls);
      ASSERT_EQ(group.plans.size(), calls.size());
      EXPECT_LE(group.micros, alone * 1.000001);
      for (size_t index = 0; index < calls.size(); ++index) {
        const Plan& plan = group.plans[index];
        EXPECT_TRUE(plan.algorithm->row.collectives.contains(calls[index].request.collective));
        EXPECT_TRUE(plan.estimate.channels >= 1 && plan.firstChannel + plan.estimate.channels <= channels);
      }
    }
  }
}

}  // namespace
}  // namespace tutti
