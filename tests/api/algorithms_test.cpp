// Each algorithm under each protocol, and the settings that choose and shape them.
#include <gtest/gtest.h>
#include <tutti.h>

#include "support/awkward_calls.h"
#include "support/check.h"
#include "support/environment.h"
#include "support/team.h"

namespace test {
namespace {

struct Layout {
  std::string algorithm;
  std::string protocol;
  int ranks;
  int nodes;
};

std::ostream& operator<<(std::ostream& out, const Layout& layout) {
  return out << layout.algorithm << '_' << layout.protocol << '_' << layout.ranks << "ranks_" << layout.nodes
             << "nodes";
}

std::vector<Layout> layouts() {
  std::vector<Layout> all;
  for (const char* protocol : kProtocols) {
    for (const char* algorithm : {"Ring", "Tree"}) {
      for (const int ranks : {2, 3, 4, 8}) all.push_back({algorithm, protocol, ranks, 1});
    }
    for (const int ranks : {2, 3, 4, 8}) {
      if (protocol == std::string("LL128")) break;
      for (const char* shots : {"OneShot", "TwoShot"}) all.push_back({shots, protocol, ranks, 1});
    }
    for (const int nodes : {3, 4, 8}) all.push_back({"Tree", protocol, 8, nodes});
    for (const int nodes : {3, 4}) all.push_back({"Tree", protocol, nodes, nodes});
  }
  return all;
}

class Algorithm : public testing::TestWithParam<Layout> {};

INSTANTIATE_TEST_SUITE_P(Every, Algorithm, testing::ValuesIn(layouts()), testing::PrintToStringParamName());

TEST_P(Algorithm, GivesExactResults) {
  const Layout& layout = GetParam();
  const bool isDirect = layout.algorithm.ends_with("Shot");
  const Variable algorithm("NCCL_ALGO", layout.algorithm + (isDirect ? "" : ";AllGather:Ring;ReduceScatter:Ring"));
  const Variable protocol("NCCL_PROTO", layout.protocol);
  const Variable nodes("TUTTI_TREE_NODES", concat(layout.nodes));
  Team team(layout.ranks);
  for (const char* collective : {"AllReduce", "Broadcast", "Reduce"}) {
    EXPECT_EQ(planOf(team[0], collective).algorithm, isDirect ? "Direct" : layout.algorithm);
    EXPECT_EQ(planOf(team[0], collective).protocol, layout.protocol);
  }
  team.runEach(awkwardCalls(layout.ranks));
}

// In one process, two-shot under Simple is otherwise always zero copy.
TEST(Direct, GivesExactResultsThroughTheSlots) {
  const Variable algorithm("NCCL_ALGO", "TwoShot");
  const Variable protocol("NCCL_PROTO", "Simple");
  const Variable staged("NCCL_P2P_DIRECT_DISABLE", "1");
  for (const int ranks : {2, 5, 8}) Team(ranks).runEach(awkwardCalls(ranks));
  Team(3).runEach(everyReduction(5003));
}

TEST(Direct, GoesManyTimesRoundASmallFifo) {
  const Variable buffer("NCCL_BUFFSIZE", "16384");
  const Variable flags("TUTTI_LL_FLAG_BITS", "6");
  const Variable channels("NCCL_MAX_NCHANNELS", "1");
  const Variable staged("NCCL_P2P_DIRECT_DISABLE", "1");
  for (const char* shots : {"OneShot", "TwoShot"}) {
    for (const char* name : {"LL", "Simple"}) {
      const Variable algorithm("NCCL_ALGO", shots);
      const Variable protocol("NCCL_PROTO", name);
      Team(3).runEach(oneOfEach(3, 500'000));
    }
  }
}

TEST(Tree, BranchesBetweenNodesAndIsAChainWithinOne) {
  const char* twoChildren = R"(NCCL INFO Trees.* \[[0-9]+\] [0-9]+/[0-9]+/)";
  for (const int nodes : {1, 4}) {
    const Variable layout("TUTTI_TREE_NODES", concat(nodes));
    const Log log;
    const Team team(4);
    expectLine(log.text(), "NCCL INFO Trees ");
    EXPECT_EQ(countLines(log.text(), twoChildren) > 0, nodes > 1) << log.text();
  }
}

class Protocol : public testing::TestWithParam<const char*> {
  Variable protocol_{"NCCL_PROTO", GetParam()};
};

INSTANTIATE_TEST_SUITE_P(Every, Protocol, testing::ValuesIn(kProtocols),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(Protocol, ReducesEveryTypeWithEveryOperator) {
  for (const char* name : {"Ring", "OneShot", "TwoShot"}) {
    if (name != std::string("Ring") && GetParam() == std::string("LL128")) break;
    const Variable algorithm("NCCL_ALGO", name);
    Team(3).runEach(everyReduction(5003));
  }
}

TEST_P(Protocol, GoesManyTimesRoundASmallFifo) {
  const Variable buffer("NCCL_BUFFSIZE", "65536");
  const Variable channels("NCCL_MAX_NCHANNELS", "1");
  for (const char* name : {"Ring", "Tree;AllGather:Ring;ReduceScatter:Ring"}) {
    const Variable algorithm("NCCL_ALGO", name);
    Team(3).runEach(oneOfEach(3, 2'500'000));
  }
}

// A small message leaves most of a slot as a large one wrote it, with flags that come round again.
TEST(Protocols, LlTellsOldDataFromNewAfterItsFlagsWrap) {
  const Variable protocol("NCCL_PROTO", "LL");
  const Variable flags("TUTTI_LL_FLAG_BITS", "6");
  const Variable channels("NCCL_MAX_NCHANNELS", "1");
  Calls calls;
  for (int gap = 48; gap <= 72; ++gap) {
    calls.push_back({.kind = Kind::AllGather, .count = 40'009, .seed = calls.size()});
    for (int i = 0; i < gap; ++i) calls.push_back({.kind = Kind::AllGather, .count = 2, .seed = calls.size()});
  }
  for (const char* name : {"Ring", "Direct"}) {
    const Variable algorithm("NCCL_ALGO", name);
    Team(2).runEach(calls);
  }
}

TEST(Protocols, GoFromLowLatencyToSimpleAsMessagesGrow) {
  Team team(4);
  EXPECT_NE(std::string(planOf(team[0], "AllReduce", 2).protocol), "Simple");
  EXPECT_STREQ(planOf(team[0], "AllReduce", size_t{1} << 28).protocol, "Simple");
}

TEST(HostReductions, AreExactAtEverySimdLevel) {
  if (onGpu()) GTEST_SKIP() << "needs the host back end";
  for (const char* level : {"portable", "avx2", "avx512"}) {
    const Variable simd("TUTTI_HOST_SIMD", level);
    const Variable protocol("NCCL_PROTO", "Simple");
    Team(3).runEach(everyReduction(2003));
  }
}

TEST(Plan, NamesTheAlgorithmsThatHaveNoAlternative) {
  EXPECT_STREQ(planOf(Team(1)[0], "AllReduce").algorithm, "Local");
  Team team(2);
  EXPECT_STREQ(planOf(team[0], "Send").algorithm, "Pairwise");
  EXPECT_STREQ(planOf(team[0], "Gather").algorithm, "Pairwise");
  expectError(ncclInvalidArgument, "Shuffle", [&] {
    tuttiPlan_t plan;
    return tuttiCommGetPlan(team[0].comm, "Shuffle", 1, ncclFloat32, &plan);
  });
}

// What AllReduce, Broadcast, Reduce, AllGather and ReduceScatter get under a setting.
std::string choices(const char* variable, const char* value, const char* tuttiPlan_t::*field) {
  const Variable setting(variable, value);
  Team team(2);
  std::string all;
  for (const char* collective : {"AllReduce", "Broadcast", "Reduce", "AllGather", "ReduceScatter"}) {
    all += concat(all.empty() ? "" : " ", planOf(team[0], collective).*field);
  }
  return all;
}

TEST(Grammar, ChoosesAlgorithmsForEachCollective) {
  const auto algorithms = [](const char* value) { return choices("NCCL_ALGO", value, &tuttiPlan_t::algorithm); };
  EXPECT_EQ(algorithms("rInG"), "Ring Ring Ring Ring Ring");
  EXPECT_EQ(algorithms("^Tree,Direct,RecursiveDoubling"), "Ring Ring Ring Ring Ring");
  EXPECT_EQ(algorithms("direct"), "Direct Direct Direct Direct Direct");
  EXPECT_EQ(algorithms("OneShot;AllReduce:^Ring,Tree,OneShot,RecursiveDoubling,HalvingDoubling"),
            "Direct Direct Direct Direct Direct");
  EXPECT_EQ(algorithms("NVLS,PAT,Ring"), "Ring Ring Ring Ring Ring");
  EXPECT_EQ(algorithms("Ring;allreduce:tree"), "Tree Ring Ring Ring Ring");
  EXPECT_EQ(algorithms("Ring;Broadcast:^Ring,Direct;Reduce:Tree;Reduce:Ring"), "Ring Tree Ring Ring Ring");
  EXPECT_EQ(algorithms("halvingdoubling;AllGather:PAT;Broadcast:Tree;Reduce:Ring"),
            "HalvingDoubling Tree Ring PAT HalvingDoubling");
  EXPECT_EQ(algorithms("Tree"), "Tree Tree Tree Direct Direct");
}

TEST(Grammar, ChoosesProtocolsForEachCollective) {
  const auto protocols = [](const char* value) { return choices("NCCL_PROTO", value, &tuttiPlan_t::protocol); };
  EXPECT_EQ(protocols("^ll,SIMPLE"), "LL128 LL128 LL128 LL128 LL128");
  EXPECT_EQ(protocols("Simple;AllGather:^LL128,Simple"), "Simple Simple Simple LL Simple");
  EXPECT_EQ(protocols("AllReduce:LL128;Broadcast:LL;Reduce:Simple;AllGather:LL128;ReduceScatter:LL"),
            "LL128 LL Simple LL128 LL");
}

TEST(Grammar, FallsBackAndWarnsOnceWhereTheListLeavesNoAlgorithm) {
  for (const auto& [list, kind] : {std::pair{"Tree", Kind::AllGather}, std::pair{"NVLS", Kind::AllReduce}}) {
    const Variable algorithm("NCCL_ALGO", list);
    const Log log("WARN");
    Team team(2);
    team.runEach({{.kind = kind}, {.kind = kind}, {.kind = kind, .count = 100'003}});
    EXPECT_EQ(countLines(log.text(), concat("NCCL WARN.*NCCL_ALGO.*", nameOf(kind))), 1) << log.text();
  }
}

TEST(Grammar, FailsInitOnAnUnknownWordAndListsTheValidOnes) {
  const auto expectRefused = [](const char* variable, const char* value, const char* pattern) {
    const Variable setting(variable, value);
    ncclComm_t comm = nullptr;
    expectError(ncclInvalidUsage, pattern, [&] { return ncclCommInitAll(&comm, 1, nullptr); });
  };
  expectRefused("NCCL_ALGO", "Ring,Star", "Star.*Ring.*Tree.*Bruck");
  expectRefused("NCCL_PROTO", "LL64", "LL64.*LL128.*Simple");
  expectRefused("NCCL_PROTO", "Shuffle:LL", "Shuffle.*AllGather");
  expectRefused("NCCL_ALGO", "AllReduce:Tree;Ring", "NCCL_ALGO");
}

constexpr size_t kHugeCount = size_t{1} << 28;

TEST(Channels, StayWithinTheBoundsThatTheEnvironmentSets) {
  for (const char* unit : {"NCHANNELS", "CTAS"}) {
    for (const int channels : {1, 3}) {
      const std::string minName = concat("NCCL_MIN_", unit);
      const std::string maxName = concat("NCCL_MAX_", unit);
      const Variable atLeast(minName.c_str(), concat(channels));
      const Variable atMost(maxName.c_str(), concat(channels));
      Team team(3);
      EXPECT_EQ(planOf(team[0], "AllReduce", kHugeCount).channels, channels) << unit;
      team.runEach(oneOfEach(3, 1'000'000));
    }
  }
}

TEST(Channels, FollowTheConfigUnlessTheEnvironmentSaysOtherwise) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.minCTAs = config.maxCTAs = 3;
  EXPECT_EQ(planOf(Team(2, config)[0], "AllReduce", kHugeCount).channels, 3);
  const Variable atLeast("NCCL_MIN_CTAS", "2");
  const Variable atMost("NCCL_MAX_CTAS", "2");
  EXPECT_EQ(planOf(Team(2, config)[0], "AllReduce", kHugeCount).channels, 2);
}

}  // namespace
}  // namespace test
