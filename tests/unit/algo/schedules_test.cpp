// Puts every built-in schedule through the whole verifier, and checks what the runtime assumes of the registry.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "algo/analysis.h"
#include "algo/registry.h"
#include "algo/schedule_json.h"
#include "algo/verify/verifier.h"

namespace tutti {
namespace {

constexpr int kMostRanksProved = 40;

Lowering expectedLowering(const Algorithm& algorithm) {
  if (algorithm.graph == Graph::allPairs) return Lowering::allPairs;
  return algorithm.graph == Graph::onDemand ? Lowering::transfers : Lowering::none;
}

void prove(const ChannelGraphs& graphs, const Algorithm& algorithm, Collective collective, int root, int aggregation) {
  SCOPED_TRACE(testing::Message() << algorithm.name << " " << info(collective).name << ", " << graphs.ranks()
                                  << " ranks on " << graphs.treeNodes() << " nodes, root " << root << ", aggregation "
                                  << aggregation);
  const JobSchedule job = jobScheduleOf(algorithm, graphs, collective, root, aggregation);
  const Verification found = verify(job);
  ASSERT_EQ(found.reason, "");
  ASSERT_TRUE(found.ranksAgreeOnBits);
  ASSERT_EQ(job.form().widestMessage, widestMessageOf(job.variants[0]));
  if (algorithm.aggregates) {
    ASSERT_LE(job.form().widestMessage, aggregation);
  }
  if (expectedLowering(algorithm) != Lowering::none) {
    ASSERT_EQ(loweringOf(job), expectedLowering(algorithm));
  }
}

template <class Visit>
void forEachCollective(const Algorithm& algorithm, const ChannelGraphs& graphs, Visit visit) {
  for (int index = 0; index <= static_cast<int>(Collective::scatter); ++index) {
    const auto collective = static_cast<Collective>(index);
    if (algorithm.serves(collective, graphs.ranks()) && algorithm.whyNot(graphs, collective).empty()) visit(collective);
  }
}

// Every root for a few ranks; beyond that the ends and the middle. And every aggregation.
void proveAllCollectives(const ChannelGraphs& graphs, const Algorithm& algorithm) {
  const int ranks = graphs.ranks();
  forEachCollective(algorithm, graphs, [&](Collective collective) {
    for (int root = 0; root < (info(collective).rooted ? ranks : 1); ++root) {
      if (ranks <= 9 || root == 0 || root == ranks / 2 || root == ranks - 1)
        prove(graphs, algorithm, collective, root, INT_MAX);
    }
    for (int room = 1; algorithm.aggregates && room < ranks / 2; room *= 2)
      prove(graphs, algorithm, collective, 0, room);
  });
}

TEST(Schedules, EveryAlgorithmIsRightAndCanRunOnAnyNumberOfRanks) {
  for (const Algorithm& algorithm : algorithms()) {
    for (int ranks = 1; ranks <= kMostRanksProved; ++ranks)
      proveAllCollectives(ChannelGraphs(evenNodes(ranks, 1)), algorithm);
    for (const int ranks : {63, 64, 65}) proveAllCollectives(ChannelGraphs(evenNodes(ranks, 1)), algorithm);
  }
}

TEST(Schedules, TreeIsRightWhereItBranches) {
  for (int ranks = 2; ranks <= 64; ++ranks) {
    for (const int nodes : std::set{2, 3, 4, 8, ranks})
      proveAllCollectives(ChannelGraphs(evenNodes(ranks, nodes)), *algorithmNamed("Tree"));
  }
}

TEST(Hierarchical, IsRightAndCanRunOnUpToEightRanksANode) {
  for (const int nodes : {2, 3, 4, 5, 6, 7, 8, 12}) {
    for (const int each : {2, 3, 8})
      proveAllCollectives(ChannelGraphs(evenNodes(nodes * each, nodes)), *algorithmNamed("Hierarchical"));
  }
  prove(ChannelGraphs({{4, 0}, {1, 5}, {3, 2}}), *algorithmNamed("Hierarchical"), Collective::allReduce, 0, 1);
}

TEST(Hierarchical, SendsBetweenNodesOnlyAlongRails) {
  const ChannelGraphs graphs(evenNodes(24, 6));
  const Algorithm& hierarchical = *algorithmNamed("Hierarchical");
  forEachCollective(hierarchical, graphs, [&](Collective collective) {
    for (int rank = 0; rank < graphs.ranks(); ++rank) {
      hierarchical.schedule({graphs, collective, rank, 0, rank % 2, 1}).forEachStep([&](const Step& step) {
        for (const Place& to : step.destinations)
          EXPECT_TRUE(!to.isPeer() || to.index / 4 == rank / 4 || to.index % 4 == rank % 4);
      });
    }
  });
}

TEST(Hierarchical, SaysWhyItDeclines) {
  const auto whyNot = [](const Nodes& nodes) {
    return algorithmNamed("Hierarchical")->whyNot(ChannelGraphs(nodes), Collective::allGather);
  };
  EXPECT_EQ(whyNot({{0, 1, 2}, {3, 4}}), "it needs nodes of one size, and node 0 has 3 ranks where node 1 has 2");
  EXPECT_EQ(whyNot({{0, 1, 2, 3}}), "it needs several nodes, with several ranks each");
  EXPECT_EQ(whyNot({{0, 2}, {1, 3}}), "it needs ranks that are numbered node by node");
}

Nodes shuffledNodes(std::mt19937& random) {
  std::vector<int> order(2 + random() % 14);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  Nodes nodes;
  for (const int rank : order)
    (nodes.empty() || random() % 2 == 0 ? nodes.emplace_back() : nodes.back()).push_back(rank);
  return nodes;
}

TEST(Schedules, RanksMayBeSpreadOverUnevenNodesInAnyOrder) {
  std::mt19937 random(7);
  for (int round = 0; round < 40; ++round) {
    const ChannelGraphs graphs(shuffledNodes(random));
    for (const char* name : {"Ring", "Tree"}) proveAllCollectives(graphs, *algorithmNamed(name));
  }
}

// The lane of each link, by its peer and whether it sends.
std::map<std::pair<int, bool>, size_t> lanesOfLinks(const Schedule& schedule) {
  std::map<std::pair<int, bool>, size_t> lanes;
  for (size_t lane = 0; lane < schedule.lanes.size(); ++lane) {
    for (const Step& step : schedule.lanes[lane].steps) {
      step.forEachOperand([&](const Place& place, bool sends) {
        if (place.isPeer()) lanes[{place.index, sends}] = lane;
      });
    }
  }
  return lanes;
}

// The runtime finds a channel's links from the schedules for root 0, and fuses works that have as many lanes.
void checkSharedLinks(const ChannelGraphs& graphs, const Algorithm& algorithm, int rank, int channel) {
  std::set<std::pair<int, bool>> known;
  std::map<std::tuple<size_t, int, bool>, size_t> lanes;
  for (int root = 0; root < graphs.ranks(); ++root) {
    forEachCollective(algorithm, graphs, [&](Collective collective) {
      const Schedule schedule = algorithm.schedule({graphs, collective, rank, root, channel});
      for (const auto& [link, lane] : lanesOfLinks(schedule)) {
        if (root == 0) known.insert(link);
        EXPECT_TRUE(graphs.variants(algorithm.graph) == 1 || known.contains(link)) << algorithm.name;
        EXPECT_EQ(lanes.try_emplace({schedule.lanes.size(), link.first, link.second}, lane).first->second, lane);
      }
    });
  }
}

TEST(Schedules, TheCollectivesOfAnAlgorithmCanShareItsLinks) {
  std::mt19937 random(11);
  for (int round = 0; round < 10; ++round) {
    const Nodes nodes = shuffledNodes(random);
    const ChannelGraphs graphs({nodes, {nodes.rbegin(), nodes.rend()}}, {nodes});
    for (const Algorithm& algorithm : algorithms()) {
      for (int channel = 0; channel < graphs.variants(algorithm.graph); ++channel)
        checkSharedLinks(graphs, algorithm, static_cast<int>(random() % graphs.ranks()), channel);
    }
  }
}

TEST(Schedules, ComeBackFromJsonAsTheyWere) {
  for (const Algorithm& algorithm : algorithms()) {
    for (const int ranks : {1, 2, 7, 12}) {
      const ChannelGraphs graphs(evenNodes(ranks, 3));
      forEachCollective(algorithm, graphs, [&](Collective collective) {
        const JobSchedule job = jobScheduleOf(algorithm, graphs, collective, 0, 2);
        const JobSchedule read = parseSchedule(toJson(job), "test");
        EXPECT_EQ(toJson(read), toJson(job));
        EXPECT_TRUE(read.form() == job.form()) << algorithm.name;
        EXPECT_EQ(verify(read).reason, "");
      });
    }
  }
}

TEST(Pat, MakesTheMovesOfItsDefinition) {
  const ChannelGraphs graphs(evenNodes(8, 8));
  std::vector<std::pair<int, std::set<int>>> moves;  // The distance, and the offsets sent.
  algorithmNamed("PAT")->schedule({graphs, Collective::allGather, 0, 0, 0, 2}).forEachStep([&](const Step& step) {
    if (!step.destinations[0].isPeer()) return;
    moves.push_back({step.destinations[0].index, {}});
    for (int index = 0; index < step.chunks.count; ++index)
      moves.back().second.insert(wrap(-step.chunks.at(index, 8), 8));
  });
  EXPECT_EQ(moves, (decltype(moves){{4, {0}}, {2, {0, 4}}, {1, {2, 6}}, {1, {0, 4}}}));
}

TEST(Pat, NeedsScratchOnlyForEachLevelOfItsSubtrees) {
  for (const int ranks : {100, 1024, 5000}) {
    const ChannelGraphs graphs(evenNodes(ranks, ranks));
    for (const int room : {1, 4}) {
      const Schedule schedule = algorithmNamed("PAT")->schedule({graphs, Collective::reduceScatter, 3, 0, 0, room});
      EXPECT_LE(schedule.form.scratchChunks, (room + 1) * static_cast<int>(std::bit_width(ranks - 1U)));
    }
  }
}

TEST(DoubleBinaryTree, EightNodesHaveTheKnownShapeAndItsMirror) {
  const std::vector<int> parents = {-1, 2, 4, 2, 0, 6, 4, 6};
  const ChannelGraphs graphs(evenNodes(8, 8));
  for (int node = 0; node < 8; ++node) {
    EXPECT_EQ(graphs.tree(0).parent(node), parents[node]);
    EXPECT_EQ(graphs.tree(1).parent(7 - node), node == 0 ? -1 : 7 - parents[node]);
  }
}

TEST(DoubleBinaryTree, IsShallowAndAtMostOneNodeHasChildrenInBothHalves) {
  for (int nodes = 2; nodes <= 100; ++nodes) {
    const ChannelGraphs graphs(evenNodes(nodes, nodes));
    int inBoth = 0;
    for (int node = 0; node < nodes; ++node) {
      EXPECT_LE(graphs.tree(0).children(node).size(), 2U);
      inBoth += !graphs.tree(0).children(node).empty() && !graphs.tree(1).children(node).empty() ? 1 : 0;
      int depth = 0;
      for (int above = node; (above = graphs.tree(0).parent(above)) != Tree::kNone;) ++depth;
      EXPECT_LT(1 << depth, 2 * nodes);
    }
    EXPECT_LE(inBoth, 1) << nodes;
  }
}

}  // namespace
}  // namespace tutti
