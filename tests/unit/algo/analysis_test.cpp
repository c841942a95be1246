// The counts that the cost model takes from a schedule, against the textbook's formulas.
#include "algo/analysis.h"

#include <gtest/gtest.h>

#include <cmath>

#include "algo/registry.h"

namespace tutti {
namespace {

Analysis analysed(const char* name, Collective collective, int ranks, int nodes, int aggregation = INT_MAX) {
  const ChannelGraphs graphs(evenNodes(ranks, nodes));
  const Algorithm& algorithm = *algorithmNamed(name);
  const auto source = [&](int variant, int rank) {
    return algorithm.schedule({graphs, collective, rank, 0, variant, aggregation});
  };
  return analyse(source, graphs.variants(algorithm.graph), collective, 0, graphs.placement());
}

// The smaller job is followed step by step, and the larger is taken to be symmetric.
class AnalysisOnOneRankNodes : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Ranks, AnalysisOnOneRankNodes, testing::Values(16, 4096));

TEST_P(AnalysisOnOneRankNodes, GivesTheTextbookHopsAndBytes) {
  using enum Collective;
  const int n = GetParam();
  const double log = std::log2(n);
  struct Case {
    const char* algorithm;
    Collective collective;
    double hops;
    double chunksSent;
    int aggregation = INT_MAX;
  };
  for (const Case& each : std::vector<Case>{{"Ring", allReduce, 2.0 * (n - 1), 2.0 * (n - 1)},
                                            {"Ring", broadcast, n - 1.0, 1},
                                            {"Tree", allReduce, 2 * log, 2},
                                            {"OneShot", allReduce, 1, n - 1.0},
                                            {"TwoShot", allReduce, 2, 2.0 * (n - 1)},
                                            {"Pairwise", allToAll, 1, n - 1.0},
                                            {"Pairwise", scatter, 1, n - 1.0},
                                            {"RecursiveDoubling", allReduce, log, log},
                                            {"HalvingDoubling", allReduce, 2 * log, 2.0 * (n - 1)},
                                            {"Bruck", allGather, log, n - 1.0},
                                            {"Bruck", allToAll, log, log * n / 2},
                                            {"PAT", reduceScatter, log, n - 1.0},
                                            {"PAT", allGather, 2 + n / 4.0 - 1, n - 1.0, 4}}) {
    SCOPED_TRACE(each.algorithm);
    const Analysis found = analysed(each.algorithm, each.collective, n, n, each.aggregation);
    EXPECT_EQ(found.hops.betweenNodes, each.hops);
    EXPECT_EQ(found.hops.inNodes, 0);
    EXPECT_EQ(found.wireChunks, each.chunksSent);
  }
}

TEST(Analysis, TellsHopsWithinNodesFromThoseBetween) {
  for (const int nodes : {4, 1024}) {
    const Analysis ring = analysed("Ring", Collective::allGather, 8 * nodes, nodes);
    EXPECT_NEAR(ring.hops.betweenNodes, nodes, 1);
    EXPECT_NEAR(ring.hops.total(), 8 * nodes - 1, 1e-6);
    const Analysis halving = analysed("HalvingDoubling", Collective::reduceScatter, 8 * nodes, nodes);
    EXPECT_EQ(halving.hops.inNodes, 3);
    EXPECT_EQ(halving.hops.betweenNodes, std::log2(nodes));
  }
}

TEST(Analysis, AddsUpWhatTheRanksOfANodeSendOutOfIt) {
  EXPECT_EQ(analysed("Pairwise", Collective::allToAll, 16, 2).wireChunks, 8 * 8);
  EXPECT_EQ(analysed("Pairwise", Collective::allToAll, 4096, 512).wireChunks, 8 * (4096 - 8));
}

TEST(Analysis, SaysWhenTheKernelHasTooFewPorts) {
  EXPECT_EQ(analysed("Bruck", Collective::allGather, 1 << 16, 1 << 16).beyondLimits, "");
  EXPECT_NE(analysed("Bruck", Collective::allGather, (1 << 16) + 1, (1 << 16) + 1).beyondLimits, "");
}

}  // namespace
}  // namespace tutti
