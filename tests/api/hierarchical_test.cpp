// Hierarchical, on nodes that are pretended. It is the one built-in algorithm whose lanes hand data over.
#include <gtest/gtest.h>

#include "support/awkward_calls.h"
#include "support/environment.h"
#include "support/team.h"

namespace test {
namespace {

class Hierarchical : public testing::TestWithParam<const char*> {
 protected:
  const std::vector<Kind> kinds_{Kind::AllReduce, Kind::AllGather, Kind::ReduceScatter};

 private:
  Variable algorithm_{"NCCL_ALGO", "Hierarchical"};
  Variable protocol_{"NCCL_PROTO", GetParam()};
};

INSTANTIATE_TEST_SUITE_P(Every, Hierarchical, testing::ValuesIn(kProtocols));

TEST_P(Hierarchical, GivesExactResults) {
  for (const auto& [ranks, count] : {std::pair{4, "2"}, {6, "3"}, {8, "2"}}) {
    const Variable nodes("TUTTI_TREE_NODES", count);
    Team team(ranks);
    for (const Kind kind : kinds_) EXPECT_STREQ(planOf(team[0], nameOf(kind)).algorithm, "Hierarchical");
    team.runEach(awkwardCalls(ranks, kinds_));
  }
}

TEST_P(Hierarchical, ReducesEveryTypeAndGoesManyTimesRoundASmallFifo) {
  const Variable nodes("TUTTI_TREE_NODES", "3");
  const Variable buffer("NCCL_BUFFSIZE", "8192");
  const Variable channels("NCCL_MAX_NCHANNELS", "2");
  Team team(6);
  team.runEach(everyReduction(403, Kind::AllReduce));
  team.runGrouped({{.count = 100'003},
                   {.kind = Kind::AllGather, .count = 9001},
                   {.kind = Kind::ReduceScatter, .count = 9001, .op = ncclAvg},
                   {.count = 7}});
}

TEST(HierarchicalOnUnequalNodes, IsDeclinedWithTheReason) {
  const Variable algorithm("NCCL_ALGO", "Hierarchical");
  const Variable nodes("TUTTI_TREE_NODES", "2");
  const Log log("WARN");
  Team(5).runEach({Call{}});
  expectLine(log.text(), "Hierarchical is declined: it needs nodes of one size");
}

}  // namespace
}  // namespace test
