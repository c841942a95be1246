// TUTTI_SCHEDULE_FILE: schedules that the library has never heard of give exact results, and bad ones are refused.
#include <gtest/gtest.h>
#include <tutti.h>

#include <fstream>

#include "support/check.h"
#include "support/environment.h"
#include "support/process_team.h"
#include "support/schedule_file.h"
#include "support/team.h"

namespace test {
namespace {

// As examples/halving_doubling_4.json. It is version 1, with a chunk in each message.
std::string halvingDoubling() {
  std::vector<std::string> ranks;
  for (int rank = 0; rank < 4; ++rank) {
    std::string steps;
    const auto step = [&](int chunk, const std::string& from, const std::string& to, const char* more = "") {
      steps += concat(steps.empty() ? "" : ",", R"({"chunk":)", chunk, R"(,"from":[)", from, R"(],"to":[)", to, "]",
                      more, "}");
    };
    const std::string in = R"("input")";
    const std::string out = R"("output")";
    const std::string near = concat(rank ^ 1);
    const std::string far = concat(rank ^ 2);
    const int half = rank & 2;
    for (const int chunk : {half ^ 2, half ^ 3}) step(chunk, in, far);
    for (const int chunk : {half, half ^ 1}) step(chunk, concat(in, ',', far), out);
    step(rank ^ 1, out, near);
    step(rank, concat(out, ',', near), out, R"(,"complete":true)");
    step(rank, out, near);
    step(rank ^ 1, near, out);
    for (const int chunk : {half, half ^ 1}) step(chunk, out, far);
    for (const int chunk : {half ^ 2, half ^ 3}) step(chunk, far, out);
    ranks.push_back(concat('[', steps, ']'));
  }
  return scheduleText(R"("collective": "AllReduce", "chunks": 4)", ranks);
}

// Root 1 gives a half to each of the others, and they swap. Lanes of one step, on a chunk that may be short or empty.
std::string splitBroadcast() {
  return scheduleText(
      R"("collective": "Broadcast", "root": 1, "chunks": 2)",
      {R"([{"chunk": 0, "from": [1], "to": ["output", 2]}], [{"chunk": 1, "from": [2], "to": ["output"]}])",
       R"([{"chunk": 0, "from": ["input"], "to": ["output", 0]}], [{"chunk": 1, "from": ["input"], "to": ["output", 2]}])",
       R"([{"chunk": 0, "from": [0], "to": ["output"]}], [{"chunk": 1, "from": [1], "to": ["output", 0]}])"});
}

std::string swapOfBlocks(const char* kept = R"({"chunk": 1, "from": ["input"], "to": ["output"]},)") {
  return scheduleText(R"("collective": "AlltoAll", "chunks": 2)",
                      {R"([{"chunk": 0, "from": ["input"], "to": ["output"]},
                           {"chunk": 1, "from": ["input"], "to": [1]}, {"chunk": 1, "from": [1], "to": ["output"]}])",
                       concat('[', kept, R"({"chunk": 0, "from": ["input"], "to": [0]},
                                            {"chunk": 0, "from": [0], "to": ["output"]}])")});
}

std::string example(const char* name) { return concat(std::ifstream(concat(TUTTI_EXAMPLES, name)).rdbuf()); }

// Each rank's input goes through the scratch backwards, so every chunk of that changes its number and its warps.
std::string swapThroughScratch() {
  std::vector<std::string> ranks;
  for (const int rank : {0, 1}) {
    ranks.push_back(concat(
        R"([{"chunk": {"first": 0, "count": 2}, "from": ["input"], "to": [{"scratch": {"first": 1, "count": 2, "stride": -1}}]},)",
        R"({"chunk": )", rank, R"(, "from": ["scratch"], "to": [)", 1 - rank, "]},", R"({"chunk": )", 1 - rank,
        R"(, "from": ["scratch"], "to": [{"output": )", rank, "}]},", R"({"chunk": )", rank, R"(, "from": [)", 1 - rank,
        R"(], "to": [{"output": )", 1 - rank, "}]}]"));
  }
  return scheduleText(R"("collective": "AlltoAll", "chunks": 2, "scratch": 2)", ranks, 2);
}

// From fewer elements than chunks to several passes of every channel.
Calls ofAllSizes(Kind kind, int root = 0) {
  Calls calls;
  for (const size_t count : {1, 33, 129, 5003, 300'007}) {
    for (const bool inPlace : {false, kind != Kind::AlltoAll}) {
      const uint64_t choice = hash({calls.size(), count});
      calls.push_back({.kind = kind,
                       .count = count,
                       .type = kTypes[choice % kTypes.size()],
                       .op = kOps[(choice >> 8) % kOps.size()],
                       .root = root,
                       .inPlace = inPlace,
                       .unaligned = (choice >> 16) % 2 == 0});
    }
  }
  calls.push_back({.kind = kind, .count = 70'001, .op = ncclAvg, .root = root});
  return calls;
}

int customCalls(const Log& log, const char* collective) {
  return countLines(log.text(), concat(collective, ": [0-9]+ Bytes -> Algo CUSTOM"));
}

void expectRuns(const std::string& text, int ranks, Kind kind, int root = 0) {
  const ScheduleFile file(text);
  const Log log("INFO", "TUNING");
  const Calls calls = ofAllSizes(kind, root);
  Team team(ranks);
  team.runEach(calls);
  team.runGrouped(oneOfEach(ranks, 20'000));
  EXPECT_GE(customCalls(log, nameOf(kind)), std::ssize(calls)) << log.text();
  EXPECT_EQ(customCalls(log, "AllGather"), 0);
}

TEST(CustomSchedule, GivesExactResultsUnderEveryProtocol) {
  const Variable algorithm("NCCL_ALGO", "Ring");
  const Variable buffer("NCCL_BUFFSIZE", "65536");
  const Variable channels("NCCL_MAX_NCHANNELS", "3");
  for (const char* name : {"LL", "LL128", "Simple"}) {
    const Variable protocol("NCCL_PROTO", name);
    expectRuns(halvingDoubling(), 4, Kind::AllReduce);
    expectRuns(splitBroadcast(), 3, Kind::Broadcast, 1);
    expectRuns(swapOfBlocks(), 2, Kind::AlltoAll);
    expectRuns(swapThroughScratch(), 2, Kind::AlltoAll);
    expectRuns(example("hierarchical_2x3.json"), 6, Kind::AllReduce);
  }
}

TEST(CustomSchedule, RunsOverANetwork) {
  const Variable noP2p("NCCL_P2P_DISABLE", "1");
  const Variable noShm("NCCL_SHM_DISABLE", "1");
  expectRuns(halvingDoubling(), 4, Kind::AllReduce);
  expectRuns(splitBroadcast(), 3, Kind::Broadcast, 1);
  expectRuns(example("hierarchical_2x3.json"), 6, Kind::AllReduce);
}

TEST(CustomSchedule, SeveralFilesEachServeTheirOwnCallsInOneGroup) {
  const TemporaryFolder folder;
  std::ofstream(folder.file("small.json")) << swapOfBlocks();
  std::ofstream(folder.file("large.json")) << swapThroughScratch();
  const Variable files("TUTTI_SCHEDULE_FILE",
                       concat(folder.file("small.json"), "@-1K,", folder.file("large.json"), "@64K-"));
  const Log log("INFO", "TUNING");
  Calls calls;
  for (const size_t count : {128, 129, 8191, 8192, 9973, 1}) calls.push_back({.kind = Kind::AlltoAll, .count = count});
  Team(2).runGrouped(calls);
  for (const int bytes : {1024, 65536, 79'784, 8}) expectLine(log.text(), concat(": ", bytes, " Bytes -> Algo CUSTOM"));
  EXPECT_EQ(customCalls(log, "AlltoAll"), 4) << log.text();
}

TEST(CustomSchedule, LeavesOtherRootsToTheBuiltInAlgorithms) {
  const ScheduleFile file(splitBroadcast());
  const Log log("INFO", "TUNING");
  Calls calls;
  for (const int root : {0, 1, 2, 1, 0}) calls.push_back({.kind = Kind::Broadcast, .root = root});
  Team(3).runEach(calls);
  EXPECT_EQ(customCalls(log, "Broadcast"), 2) << log.text();
}

TEST(CustomSchedule, WarnsOnceOnACommunicatorOfAnotherSize) {
  const ScheduleFile file(halvingDoubling());
  const Log log("INFO", "TUNING");
  Team(3).runEach({{.count = 10}, {.count = 10'000}});
  EXPECT_EQ(countLines(log.text(), "WARN.*is for AllReduce on 4 ranks, so this communicator of 3"), 1) << log.text();
  EXPECT_EQ(customCalls(log, "AllReduce"), 0);
}

TEST(CustomSchedule, FailsInitUnlessItIsProved) {
  const auto expectRefused = [](const char* pattern) {
    ncclComm_t comm = nullptr;
    expectError(ncclInvalidUsage, pattern, [&] { return ncclCommInitAll(&comm, 1, nullptr); });
  };
  for (const auto& [text, pattern] : {std::pair{swapOfBlocks(""), "mine.json is wrong. Output chunk 1 of rank 1"},
                                      std::pair{swapOfBlocks("7,"), R"(mine.json: ranks\[1\].lanes\[0\]\[0\] is 7)"}}) {
    const ScheduleFile file(text);
    expectRefused(pattern);
  }
  const ScheduleFile file(halvingDoubling());
  const Variable deterministic("TUTTI_DETERMINISTIC", "1");
  expectRefused("TUTTI_DETERMINISTIC=1 asks for rank order");
  const Variable absent("TUTTI_SCHEDULE_FILE", "/absent.json");
  expectRefused("TUTTI_SCHEDULE_FILE.*/absent.json: No such file");
}

TEST(CustomSchedule, FailsInitOnAllRanksIfOneLacksIt) {
  const ScheduleFile file(swapOfBlocks());
  std::optional<Variable> unset;
  if (isChildProcess()) unset.emplace("TUTTI_SCHEDULE_FILE", std::nullopt);
  const ProcessTeam team(2, ncclInvalidUsage);
  expectLine(ncclGetLastError(nullptr), "same schedules.*rank 0 has \"Mine\".*rank 1 has none");
}

}  // namespace
}  // namespace test
