// The collectives that take a ncclCollConfig_t.
#include <gtest/gtest.h>

#include <utility>

#include "support/check.h"
#include "support/environment.h"
#include "support/team.h"
#if TUTTI_WITH_CUDA
#include "support/cuda_objects.h"
#endif

namespace test {
namespace {

ncclCollConfig_t selecting(const char* selection) {
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  config.algSelection = selection;
  return config;
}

// Runs an AllReduce, and gives the log of its plan.
std::string planOf(Team& team, const ncclCollConfig_t& config, size_t count = 1000) {
  const Log log("INFO", "TUNING");
  team.runEach({{.count = count, .keepsCount = true, .config = &config}});
  return log.text();
}

TEST(CallConfig, EachCollectiveHasATwinThatTakesOne) {
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  config.maxCTAs = 1;
  Calls calls = oneOfEach(3, 50'000);
  for (Call& call : calls) call.config = &config;
  Team team(3);
  team.runEach(calls);
  team.runGrouped(calls);
}

TEST(CallConfig, SelectsByUnionIntersectionNegationAndPrefix) {
  const Variable anyAlgorithm("NCCL_ALGO", std::nullopt);
  Team team(4);
  for (const auto& [selection, plan] : std::initializer_list<std::pair<const char*, const char*>>{
           {"RING_SIMPLE", "RING proto SIMPLE"},
           {" tree _ll128", "TREE proto LL128"},
           {"Tree_LL+^TREE_LL128", "TREE proto LL "},
           {"NVLS, ring + ^ring_ll", "RING proto SIMPLE"},
           {"SYMK_AGxLL_R,HalvingDoubling_Simple", "HALVINGDOUBLING proto SIMPLE"},
           {"Recursive", "RECURSIVEDOUBLING"}}) {
    expectLine(planOf(team, selecting(selection)), concat("Algo ", plan));
  }
}

TEST(CallConfig, LimitsTheBlocks) {
  const Variable channels("NCCL_MIN_NCHANNELS", "4");
  Team team(2);
  ncclCollConfig_t config = selecting("RING_SIMPLE");
  config.minCTAs = config.maxCTAs = 3;
  expectLine(planOf(team, config, 1'000'000), R"(=\{0\.\.2\}$)");
}

TEST(CallConfig, RefusesASelectionThatIsMalformedOrCannotRunUnlessItIsNotForced) {
  Team team(2);
  for (const auto& [selection, cause] :
       std::initializer_list<std::pair<const char*, const char*>>{{"RINGO", "unknown tag .RINGO"},
                                                                  {"RING+TREE", "selects nothing"},
                                                                  {"RING+", "each side"},
                                                                  {"NVLS", "algSelection"},
                                                                  {"PAT", "algSelection"}}) {
    ncclCollConfig_t config = selecting(selection);
    expectError(ncclInvalidArgument, cause, [&] { return Operation(team[0], {.config = &config}).issue(); });
    config.forceAlgSelection = 0;
    expectLine(planOf(team, config), "Algo ");
  }
}

TEST(CallConfig, NamesTheFieldThatIsWrong) {
  Team team(1);
  using Field = int ncclCollConfig_t::*;
  for (const auto& [field, name] :
       std::initializer_list<std::pair<Field, const char*>>{{&ncclCollConfig_t::minCTAs, "minCTAs"},
                                                            {&ncclCollConfig_t::maxCTAs, "maxCTAs"},
                                                            {&ncclCollConfig_t::forceAlgSelection, "forceAlgSelection"},
                                                            {&ncclCollConfig_t::CTAPolicy, "CTAPolicy"}}) {
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    config.*field = -7;
    expectError(ncclInvalidArgument, concat(name, " is -7"),
                [&] { return Operation(team[0], {.config = &config}).issue(); });
  }
  const ncclCollConfig_t blank{};
  expectError(ncclInvalidArgument, "INITIALIZER", [&] { return Operation(team[0], {.config = &blank}).issue(); });
}

TEST(CallConfig, RanksThatPassDifferentOnesGetAnError) {
  const Variable anyAlgorithm("NCCL_ALGO", std::nullopt);
  const ncclCollConfig_t ring = selecting("RING_SIMPLE");
  const ncclCollConfig_t tree = selecting("TREE_LL128");
  for (const ncclCollConfig_t* other : {&tree, static_cast<const ncclCollConfig_t*>(nullptr)}) {
    const Log log("WARN");
    Team team(2);
    team.runEach({{.config = &ring}, {.config = other}});  // makes the links
    team.run([&](Rank& rank) {
      EXPECT_NE(outcomeOf(rank, {.config = rank.index == 0 ? &ring : other}), ncclSuccess);
      rank.comm = nullptr;
    });
    expectLine(log.text(), "another config by rank");
  }
}

#if TUTTI_WITH_CUDA
TEST(CallConfig, TheEventFiresWhileTheKernelStillWaitsForItsPeer) {
  SKIP_WITHOUT_GPU();
  Team team(2);
  team.runEach({Call{}});
  const std::array events{makeEvent(), makeEvent()};
  std::array<ncclCollConfig_t, 2> configs{selecting(nullptr), selecting(nullptr)};
  Batch batch;
  for (const Rank& rank : team) {
    configs[rank.index].launchCompletionEvent = events[rank.index].get();
    batch.add(rank, {{.config = &configs[rank.index]}});
  }
  REQUIRE(batch[0].issue());
  const StreamMark end(team[0].workspace->device(), team[0].stream());
  REQUIRE(cudaEventSynchronize(events[0].get()));
  EXPECT_TRUE(end.isPending());
  REQUIRE(batch[1].issue());
  batch.check();
}
#endif

}  // namespace
}  // namespace test
