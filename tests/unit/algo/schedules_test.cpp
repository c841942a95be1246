// Proves every built-in schedule, and checks the shape of the trees.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "algo/registry.h"
#include "algo/verifier.h"

namespace tutti {
namespace {

constexpr int kMostRanks = 64;

void prove(const ChannelGraphs& layout, Algorithm algorithm, Collective collective, int root) {
  for (int channel = 0; channel < layout.variants(algorithm); ++channel) {
    std::vector<Schedule> schedules;
    schedules.reserve(layout.ranks());
    for (int rank = 0; rank < layout.ranks(); ++rank)
      schedules.push_back(layout.schedule(algorithm, collective, root, rank, channel));
    ASSERT_EQ(findError(collective, root, schedules).value_or(""), "")
        << nameOf(algorithm) << " " << info(collective).name << ", " << layout.ranks() << " ranks on "
        << layout.treeNodes() << " nodes, root " << root << ", channel " << channel;
  }
}

// Every root for a few ranks; beyond that the ends and the middle.
void proveAllCollectives(const ChannelGraphs& layout, Algorithm algorithm) {
  const int ranks = layout.ranks();
  for (int index = 0; index <= static_cast<int>(Collective::scatter); ++index) {
    const auto collective = static_cast<Collective>(index);
    if (!serves(algorithm, collective, ranks)) continue;
    for (int root = 0; root < (info(collective).rooted ? ranks : 1); ++root) {
      if (ranks <= 9 || root == 0 || root == ranks / 2 || root == ranks - 1) prove(layout, algorithm, collective, root);
    }
  }
}

TEST(Schedules, EveryAlgorithmIsRightFor1To64Ranks) {
  for (int ranks = 1; ranks <= kMostRanks; ++ranks) {
    for (const Algorithm algorithm : kAlgorithms) {
      proveAllCollectives(ChannelGraphs(evenNodes(ranks, 1)), algorithm);
    }
  }
}

TEST(Schedules, TreeIsRightWhereItBranches) {
  for (int ranks = 2; ranks <= kMostRanks; ++ranks) {
    for (const int nodes : std::set{2, 3, 4, 8, ranks})
      proveAllCollectives(ChannelGraphs(evenNodes(ranks, nodes)), Algorithm::tree);
  }
}

TEST(Schedules, RanksMayBeSpreadOverUnevenNodesInAnyOrder) {
  std::mt19937 random(7);
  for (int round = 0; round < 40; ++round) {
    std::vector<int> order(2 + random() % 14);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    std::vector<std::vector<int>> nodes;
    for (const int rank : order)
      (nodes.empty() || random() % 2 == 0 ? nodes.emplace_back() : nodes.back()).push_back(rank);
    proveAllCollectives(ChannelGraphs(nodes), Algorithm::ring);
    proveAllCollectives(ChannelGraphs(nodes), Algorithm::tree);
  }
}

TEST(DoubleBinaryTree, EightNodesHaveTheKnownShapeAndItsMirror) {
  const std::vector<int> parents = {-1, 2, 4, 2, 0, 6, 4, 6};
  const ChannelGraphs layout(evenNodes(8, 8));
  for (int node = 0; node < 8; ++node) {
    EXPECT_EQ(layout.tree(0).parent(node), parents[node]);
    EXPECT_EQ(layout.tree(1).parent(7 - node), node == 0 ? -1 : 7 - parents[node]);
  }
}

TEST(DoubleBinaryTree, IsShallowAndAtMostOneNodeHasChildrenInBothHalves) {
  for (int nodes = 2; nodes <= 100; ++nodes) {
    const ChannelGraphs layout(evenNodes(nodes, nodes));
    int inBoth = 0;
    for (int node = 0; node < nodes; ++node) {
      EXPECT_LE(layout.tree(0).children(node).size(), 2U);
      inBoth += !layout.tree(0).children(node).empty() && !layout.tree(1).children(node).empty() ? 1 : 0;
    }
    EXPECT_LE(inBoth, 1) << nodes;
    EXPECT_LT(1 << (layout.tree(0).nodeHeight() - 1), nodes);
  }
}

}  // namespace
}  // namespace tutti
