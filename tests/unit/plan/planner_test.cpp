// The planner, its constraints and its cost model, on invented jobs. Nothing here depends on a fitted constant.
#include "plan/planner.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "algo/schedule_json.h"
#include "base/error.h"
#include "exec/program.h"
#include "plan/slicing.h"

namespace tutti {
namespace {

using Variables = std::map<std::string, std::string>;

Settings settingsWith(const Variables& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  Settings settings = Settings::fromEnvironment();
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  return settings;
}

// Host ranks, each a process, joined by shared memory within a node and by TCP between nodes.
ClusterTopology hostCluster(int ranks, int nodes, const Settings& settings) {
  PeerTable table;
  table.nodes = evenNodes(ranks, nodes);
  ClusterTopology::NodeTopologies topologies;
  for (const std::vector<int>& node : table.nodes) {
    for (const int rank : node)
      table.peers.push_back({.hostId = std::to_string(node[0]), .process = static_cast<uint64_t>(rank)});
    topologies.push_back(std::make_shared<topo::NodeTopology>(
        topo::discoverTopology({.ranks = std::vector<int64_t>(node.size(), topo::kHostRank)})));
  }
  return {table, topologies, false, settings};
}

struct PlannedJob {
  PlannedJob(int ranks, int nodes, const Variables& variables = {}, const Tuning& tuning = {})
      : settings(settingsWith(variables)),
        topology(hostCluster(ranks, nodes, settings)),
        planner(topology, settings, tuning) {}

  std::string choice(Collective collective, size_t blockBytes, int root = 0) const {
    return std::string(planner.plan({collective, blockBytes, root}).algorithm->label());
  }

  Settings settings;
  ClusterTopology topology;
  Planner planner;
};

class PlannerWithFiles : public testing::Test {
 protected:
  PlannerWithFiles() { std::filesystem::create_directories(folder_); }
  ~PlannerWithFiles() override { std::filesystem::remove_all(folder_); }

  std::string exported(const char* algorithm, Collective collective, const Nodes& nodes, int root = 0) {
    std::string path = folder_ / fmt::format("{}.json", files_++);
    std::ofstream(path) << toJson(jobScheduleOf(*algorithmNamed(algorithm), ChannelGraphs(nodes), collective, root));
    return path;
  }

  std::filesystem::path folder_ = std::filesystem::temp_directory_path() / fmt::format("tutti-planner-{}", getpid());
  int files_ = 0;
};

std::string errorOf(const Variables& variables, int ranks = 4) {
  try {
    const PlannedJob job(ranks, 1, variables);
  } catch (const Error& error) {
    return error.what();
  }
  return "none";
}

TEST(Planner, TakesLogarithmicAlgorithmsForSmallCallsOnManyNodesAndTheRingForLarge) {
  const PlannedJob job(64, 64);
  for (const Collective collective : {Collective::allReduce, Collective::allGather, Collective::reduceScatter}) {
    EXPECT_EQ(job.planner.plan({collective, 16}).algorithm->row.graph, Graph::somePairs);
    EXPECT_EQ(job.choice(collective, size_t{1} << 34), "Ring");
  }
  EXPECT_EQ(job.choice(Collective::allReduce, 16), "RecursiveDoubling");
  EXPECT_EQ(job.choice(Collective::allToAll, 16), "Bruck");
  EXPECT_EQ(job.choice(Collective::allToAll, 1 << 24), "Pairwise");
}

TEST(Planner, TakesTheCheapestCandidateThatIsNotExcluded) {
  for (const auto& [ranks, nodes] : {std::pair{4, 1}, {12, 3}, {24, 24}}) {
    const PlannedJob job(ranks, nodes);
    for (size_t index = 0; index < kCollectives.size(); ++index) {
      for (size_t bytes = 1; bytes < size_t{1} << 32; bytes *= 29) {
        const Plan plan = job.planner.plan({static_cast<Collective>(index), bytes});
        for (const Planner::Candidate& each : job.planner.candidates({static_cast<Collective>(index), bytes}))
          EXPECT_TRUE(each.exclusion ? !each.plan.isSameChoice(plan) : each.plan.micros() >= plan.micros());
      }
    }
  }
}

TEST(Planner, GivesPatShorterMessagesAsCallsGrow) {
  const PlannedJob job(64, 64, {{"NCCL_ALGO", "PAT"}, {"NCCL_PROTO", "Simple"}});
  int last = INT_MAX;
  for (size_t bytes = 16; bytes <= 1 << 26; bytes *= 2) {
    const int aggregation = job.planner.plan({Collective::reduceScatter, bytes}).aggregation;
    EXPECT_LE(aggregation, last);
    EXPECT_TRUE(bytes > 1024 || aggregation == INT_MAX);
    last = aggregation;
  }
  EXPECT_EQ(last, 1);
}

TEST(Planner, ObeysAListForAlltoAllOnlyIfItNamesSomethingThatServesIt) {
  const auto choice = [](const char* list) {
    PlannedJob job(4, 1, {{"NCCL_ALGO", list}});
    EXPECT_EQ(job.planner.takeComplaint(Collective::allToAll), "");
    return job.choice(Collective::allToAll, 1 << 24);
  };
  EXPECT_EQ(choice("bruck"), "Bruck");
  EXPECT_EQ(choice("Ring"), "Pairwise");
  EXPECT_EQ(choice("OneShot"), "TwoShot");
  EXPECT_EQ(choice("^Direct"), "Pairwise");
  EXPECT_EQ(choice("Direct;AlltoAll:Bruck"), "Bruck");
}

TEST(Planner, PassesOverAnAlgorithmWhoseMessagesCannotFitASlot) {
  PlannedJob job(256, 256, {{"NCCL_ALGO", "Bruck"}, {"NCCL_BUFFSIZE", "8192"}});
  EXPECT_NE(job.choice(Collective::allGather, 16), "Bruck");
  EXPECT_NE(job.planner.takeComplaint(Collective::allGather).find("leaves AllGather no algorithm"), std::string::npos);
  EXPECT_EQ(job.planner.takeComplaint(Collective::allGather), "");
}

TEST(Planner, KeepsToRankOrderWhenAskedTo) {
  const PlannedJob job(24, 24, {{"TUTTI_DETERMINISTIC", "1"}});
  for (const size_t bytes : {16, 1 << 30})
    EXPECT_EQ(job.planner.plan({Collective::allReduce, bytes}).lowering, Lowering::allPairs);
  EXPECT_EQ(job.planner.plan({Collective::allGather, 16}).lowering, Lowering::none);
}

TEST_F(PlannerWithFiles, AnExportedAlgorithmCostsWhatTheBuiltInOneCosts) {
  for (const auto& [ranks, nodes] : {std::pair{2, 1}, {6, 1}, {12, 3}, {128, 16}}) {
    for (const Algorithm& algorithm : algorithms()) {
      for (const Collective collective : {Collective::allReduce, Collective::allGather, Collective::allToAll}) {
        if (!algorithm.serves(collective, ranks) || (ranks > 100 && collective != Collective::allReduce)) continue;
        if (!algorithm.whyNot(ChannelGraphs(evenNodes(ranks, nodes)), collective).empty()) continue;
        const PlannedJob builtIn(ranks, nodes, {{"NCCL_ALGO", algorithm.name}});
        const PlannedJob custom(
            ranks, nodes, {{"TUTTI_SCHEDULE_FILE", exported(algorithm.name, collective, evenNodes(ranks, nodes))}});
        for (const size_t bytes : {64, algorithm.aggregates ? 1024 : 1 << 24}) {
          EXPECT_DOUBLE_EQ(custom.planner.plan({collective, bytes}).micros(),
                           builtIn.planner.plan({collective, bytes}).micros())
              << algorithm.name << " " << info(collective).name << " on " << ranks << " ranks, " << bytes << " bytes";
        }
      }
    }
  }
}

TEST_F(PlannerWithFiles, ARingThatGoesToAndFroBetweenNodesCostsMore) {
  const auto micros = [&](const std::vector<int>& ring, size_t bytes) {
    const PlannedJob job(8, 2, {{"TUTTI_SCHEDULE_FILE", exported("Ring", Collective::allReduce, {ring})}});
    return job.planner.plan({Collective::allReduce, bytes}).micros();
  };
  for (const size_t bytes : {64, 1 << 26})
    EXPECT_GT(micros({0, 4, 1, 5, 2, 6, 3, 7}, bytes), 2 * micros({0, 1, 2, 3, 4, 5, 6, 7}, bytes));
}

TEST_F(PlannerWithFiles, EachFileServesItsOwnSizesAndRoot) {
  const Nodes nodes = evenNodes(4, 1);
  const PlannedJob job(
      4, 1,
      {{"TUTTI_SCHEDULE_FILE",
        fmt::format("{}@-4K, {}@1M-2M,{}", exported("Bruck", Collective::allGather, nodes),
                    exported("Ring", Collective::allGather, nodes), exported("Ring", Collective::reduce, nodes, 2))}});
  const std::vector<ScheduleFile>& files = job.planner.scheduleFiles();
  EXPECT_EQ(job.choice(Collective::allGather, 1024), files[0].label);
  EXPECT_EQ(job.choice(Collective::allGather, 256 << 10), files[1].label);
  EXPECT_EQ(job.choice(Collective::allGather, 512 << 10), files[1].label);
  EXPECT_EQ(job.choice(Collective::reduce, 1, 2), files[2].label);
  for (const size_t bytes : {1025, (256 << 10) - 1, (512 << 10) + 1})
    EXPECT_EQ(job.planner.plan({Collective::allGather, bytes}).algorithm->file, nullptr);
  EXPECT_EQ(job.planner.plan({Collective::reduce, 1, 1}).algorithm->file, nullptr);
}

TEST_F(PlannerWithFiles, AMistakeInTheListIsNamed) {
  const std::string path = exported("Ring", Collective::allReduce, evenNodes(4, 1));
  for (const auto& [suffix, cause] : {std::pair{"@4X-1M", "\"4X\" is not a size"},
                                      {"@", "\"\" is not a size"},
                                      {"@2M-1M", "ends before it begins"},
                                      {":other.json", "Separate several with commas"},
                                      {",absent.json", "absent.json: No such file"}}) {
    EXPECT_NE(errorOf({{"TUTTI_SCHEDULE_FILE", path + suffix}}).find(cause), std::string::npos) << suffix;
  }
  const std::string odd = folder_ / "a,b@1K.json";
  std::filesystem::copy(path, odd);
  EXPECT_EQ(errorOf({{"TUTTI_SCHEDULE_FILE", odd}}), "none");
}

TEST_F(PlannerWithFiles, AFileWhoseMessagesCannotFitASlotIsRefused) {
  const std::string path = exported("Bruck", Collective::allGather, evenNodes(200, 1));
  EXPECT_NE(errorOf({{"TUTTI_SCHEDULE_FILE", path}, {"NCCL_BUFFSIZE", "8192"}}, 200).find("NCCL_BUFFSIZE"),
            std::string::npos);
}

TEST_F(PlannerWithFiles, MeasuredTimesSetAFileAgainstTheBuiltInAlgorithms) {
  const Variables variables = {{"TUTTI_SCHEDULE_FILE", exported("Ring", Collective::allReduce, evenNodes(4, 1))}};
  const PlannedJob untuned(4, 1, variables);
  const std::string label = untuned.planner.scheduleFiles()[0].label;
  Tuning tuning;
  Tuning::Table& table = tuning.jobs[describeJob(untuned.topology, untuned.planner.routing())][Collective::allReduce];
  table[100] = {{{label, Protocol::ll}, 1}, {{"Tree", Protocol::ll}, 2}};
  table[200] = {{{label, Protocol::ll}, 5}, {{"Tree", Protocol::ll}, 2}};
  table[300] = {{{"Tree", Protocol::ll}, 2}};
  const PlannedJob job(4, 1, variables, tuning);
  EXPECT_EQ(job.choice(Collective::allReduce, 110), label);
  EXPECT_EQ(job.choice(Collective::allReduce, 150), "Tree");
  EXPECT_EQ(job.choice(Collective::allReduce, 300), label) << "the file has not been timed there";
}

TEST(Slicing, CoversTheCallWithSlicesWhoseWidestMessageFitsASlot) {
  for (uint64_t seed = 1; seed <= 2000; ++seed) {
    uint64_t state = seed;
    const auto pick = [&](uint64_t count) { return ((state = scramble(state + 1)) >> 20) % count; };
    const LinkFormat format{static_cast<uint32_t>(kSlotUnit << pick(8))};
    const Protocol protocol = kProtocols[pick(3)];
    const auto chunks = static_cast<int>(1 + pick(8));
    const ScheduleForm form{chunks, static_cast<int>(pick(100)), static_cast<int>(1 + pick(chunks))};
    const size_t bytes = 1 + pick(size_t{2} << pick(24));
    const auto channels = static_cast<int>(1 + pick(32));
    const Slicing cut = sliceCall(Collective::allReduce, bytes, chunks,
                                  {channels, sliceCapacity(format, protocol, form), 64U << pick(10)});
    ASSERT_GE(cut.chunkBytes * chunks, bytes);
    ASSERT_LE(cut.channels, channels);
    ASSERT_GE(cut.channelBytes * cut.channels, cut.chunkBytes);
    ASSERT_EQ(cut.sliceBytes % 16, 0U);
    ASSERT_LE(LinkFormat::wireBytes(protocol, cut.sliceBytes) * form.widestMessage, format.slotBytes);
  }
}

}  // namespace
}  // namespace tutti
